// Package scale times each feature on inputs that grow tenfold and more. It has
// only benchmarks, and needs Linux but neither root nor the lab:
//
//	go test -run '^$' -bench . -benchtime 200ms -timeout 30m ./e2e/scale
//
// The API server and etcd are real. The installer runs as a program where a
// verb can leave this machine alone, and the other flows run on a node in memory.
//
// Beside the time, a line has:
//
//   - cpu-ms, spent in the library or the installer, and servers-cpu-ms.
//   - peak-MiB, by which the heap grew, or which the installer had resident.
//   - x-input, x-time and x-cpu, as ratios to the size before. Neither of the
//     last two should be much more than the first.
//
// The balancer's ratios are to a direct connection instead.
package scale

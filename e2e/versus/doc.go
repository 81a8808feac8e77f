// Package versus times the example installer beside stock kubeadm on lab
// nodes. It holds only benchmarks, which e2e/bench runs.
package versus

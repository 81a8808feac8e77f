// Package e2e holds the tests that run on real nodes, beside stock kubeadm.
// They need the build tag "lab" and a machine that can run [lab]; e2e/run
// checks the machine and runs them.
//
// [lab]: https://pkg.go.dev/github.com/kubeboot/kubeboot/e2e/lab
package e2e

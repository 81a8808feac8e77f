// Package e2e holds the tests that run on real nodes, beside stock kubeadm.
// They need the build tag "lab" and a machine that can run the lab; e2e/run
// checks the machine and runs them. The long ones also need the tag "soak".
package e2e

// Package cluster makes a machine a node, or takes it apart again: [Init],
// [Join] and [Reset] do what kubeadm's commands of those names do, and either
// program can carry on where the other left off.
//
// Each returns a [Plan], a list of steps with kubeadm's phase names. Read it,
// change it, and run it:
//
//	plan, err := cluster.Init(cfg, cluster.LocalHost())
//	result, err := plan.Skip("addon/kube-proxy").OnEvent(show).Run(ctx)
//	fmt.Println(result.JoinCommand("kubeadm").Reveal())
//
// A run that fails or is killed is finished by running it again. On a node that
// is finished, a run changes nothing. A failure that will not heal ends the wait
// early, and its error holds a [diagnose.Finding] with the cause and the remedy.
//
// The steps only put calls to the other packages in order. With no node at all,
// [Render] writes a control plane's files to any store, and [JoinObjects]
// returns what a cluster needs before nodes can join it.
//
// The flows for a cluster that runs are in the packages cluster/upgrade,
// cluster/rotate and cluster/repair. [NewPlan] makes one of your own.
package cluster

package cluster

// Reconnect makes the next call of [Node.Client] read the node's credentials
// again, for a step that has replaced them. A dry run keeps its client, as the
// cluster knows nothing of the new ones.
func (n *Node) Reconnect() {
	if n.plan.dryRun || n.plan.config.DryRun() {
		return
	}
	n.client.mu.Lock()
	defer n.client.mu.Unlock()
	n.client.made = false
}

package kubeadmconfig

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"
)

// oldArgs reads flags that are a mapping, in the order that kubeadm converts them.
func (d decoder) oldArgs(at field, value any) (args []Arg) {
	var flags map[string]string
	d.mapping(at, value, reflect.ValueOf(&flags).Elem())
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		args = append(args, Arg{name, flags[name]})
	}
	return args
}

// movedTimeouts are the two v1beta3 fields that v1beta4 keeps under timeouts.
type movedTimeouts struct{ controlPlane, discovery time.Duration }

// take removes the moved field, if any, from a v1beta3 document.
func (m *movedTimeouts) take(d decoder, kind string, document object) {
	take := func(parent, key string, into *time.Duration) {
		fields, _ := document[parent].(object)
		d.decode(field(kind).child(parent).child(key), fields[key], reflect.ValueOf(into).Elem())
		delete(fields, key)
	}
	switch kind {
	case ClusterKind:
		take("apiServer", "timeoutForControlPlane", &m.controlPlane)
	case JoinKind:
		take("discovery", "timeout", &m.discovery)
	}
}

func (m *movedTimeouts) apply(r *report, c *Config) {
	if m.discovery != 0 {
		c.Join.Timeouts.Discovery = m.discovery
	}
	if m.controlPlane == 0 {
		return
	}
	set := func(kind field, into *time.Duration) {
		if *into = cmp.Or(*into, m.controlPlane); *into != m.controlPlane {
			r.add(ClusterKind+".apiServer.timeoutForControlPlane", "differs from %s.timeouts.controlPlaneComponentHealthCheck; keep one", kind)
		}
	}
	if c.Join != nil {
		set(JoinKind, &c.Join.Timeouts.ControlPlaneComponentHealthCheck)
	} else if c.Init == nil {
		c.Init = &InitConfiguration{}
	}
	if c.Init != nil {
		set(InitKind, &c.Init.Timeouts.ControlPlaneComponentHealthCheck)
	}
}

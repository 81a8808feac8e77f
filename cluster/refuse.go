package cluster

import "errors"

// Refuse makes [Plan.Run] return err before anything is done. It is for a flow
// whose arguments are wrong. A nil err changes nothing.
func (p Plan) Refuse(err error) Plan {
	p.err = errors.Join(p.err, err)
	return p
}

// Package grace lets writes that belong together outlast an interrupt, briefly.
package grace

import (
	"context"
	"time"
)

// period keeps a call's return within a second of its cancellation.
const period = 800 * time.Millisecond

// Do calls do with a context that ends a moment after ctx. If ctx has ended
// already, nothing is begun.
func Do(ctx context.Context, do func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(period, cancel) })()
	return do(longer)
}

package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cri"
)

// pullAttempts gets past a dropped connection. The runtime keeps finished layers.
const pullAttempts = 3

// PullOptions say how images are fetched. The zero value pulls the missing
// ones, all at once.
type PullOptions struct {
	// Policy is kubeadm's imagePullPolicy. Never does not even look for the images.
	Policy corev1.PullPolicy
	// Serial, kubeadm's imagePullSerial, pulls one image at a time, in order.
	Serial bool
	// OnProgress hears of each image as its state changes, one call at a time.
	OnProgress func(Pull)
}

// PullState is how far an image has come.
type PullState string

// An image is Present, or is Pulling and then Pulled or Failed.
const (
	Present PullState = "present"
	Pulling PullState = "pulling"
	Pulled  PullState = "pulled"
	Failed  PullState = "failed"
)

// Pull reports on one image.
type Pull struct {
	Image string
	State PullState
	// Done of Total images have been dealt with.
	Done, Total int
	// Took is the time spent on this image.
	Took time.Duration
}

// String returns a line such as "pulled registry.k8s.io/pause:3.10 (2 of 7)".
func (p Pull) String() string {
	if p.State == Pulling {
		return "pulling " + p.Image
	}
	return fmt.Sprintf("%s %s (%d of %d)", p.State, p.Image, p.Done, p.Total)
}

// ImagePull is [PullImages] as a check, so that it can be ignored by name.
func ImagePull(runtime cri.Runtime, images []string, opts PullOptions) Check {
	return Check{"ImagePull", func(ctx context.Context) error { return PullImages(ctx, runtime, images, opts) }}
}

// PullImages brings images to the node. One failure does not stop the others,
// and the error names each image that could not be had.
func PullImages(ctx context.Context, runtime cri.Runtime, images []string, opts PullOptions) error {
	switch opts.Policy {
	case corev1.PullNever:
		return nil
	case "", corev1.PullIfNotPresent, corev1.PullAlways:
	default:
		return fmt.Errorf("the image pull policy %q is not Always, IfNotPresent or Never", opts.Policy)
	}
	var distinct []string
	for _, image := range images {
		if !slices.Contains(distinct, image) {
			distinct = append(distinct, image)
		}
	}
	var (
		mu    sync.Mutex
		done  int
		group errgroup.Group
		errs  = make([]error, len(distinct))
	)
	if opts.Serial {
		group.SetLimit(1)
	}
	for i, image := range distinct {
		group.Go(func() error {
			start := time.Now()
			errs[i] = pull(ctx, runtime, image, opts.Policy, func(state PullState) {
				mu.Lock()
				defer mu.Unlock()
				if state != Pulling {
					done++
				}
				if opts.OnProgress != nil {
					opts.OnProgress(Pull{image, state, done, len(distinct), time.Since(start)})
				}
			})
			return nil
		})
	}
	_ = group.Wait()
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("images are missing; check the image repository and the runtime's way to it, or load them by hand:\n%w", err)
	}
	return nil
}

func pull(ctx context.Context, runtime cri.Runtime, image string, policy corev1.PullPolicy, report func(PullState)) (err error) {
	if policy != corev1.PullAlways {
		// If the runtime cannot say, the pull will tell why.
		if present, _ := runtime.HasImage(ctx, image); present {
			report(Present)
			return nil
		}
	}
	report(Pulling)
	for range pullAttempts {
		if err = runtime.PullImage(ctx, image); err == nil {
			report(Pulled)
			return nil
		}
		if ctx.Err() != nil {
			break
		}
	}
	report(Failed)
	return err
}

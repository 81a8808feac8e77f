// Package paging reads a list of API objects a page at a time. The Nodes of a
// large cluster take hundreds of megabytes, of which a caller needs a few.
package paging

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubeboot/kubeboot/internal/retry"
)

const pageSize = 500

// Page is a typed list, such as a *corev1.NodeList.
type Page interface {
	runtime.Object
	GetContinue() string
}

// Collect returns what pick makes of each object that it accepts. list is a
// typed client's List. Each page is retried by itself. If the server forgets the
// snapshot that the pages come from, Collect begins again, so pick may see an
// object twice. A pointer that it keeps holds the whole page in memory.
func Collect[P Page, Item runtime.Object, T any](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (P, error), opts metav1.ListOptions, pick func(Item) (T, bool),
) (picked []T, _ error) {
	for opts.Limit = pageSize; ; {
		page, err := retry.Value(ctx, func(ctx context.Context) (P, error) {
			page, err := list(ctx, opts)
			if apierrors.IsResourceExpired(err) {
				picked, opts.Continue = nil, ""
				return page, retry.Again(err)
			}
			return page, err
		})
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error {
				if value, ok := pick(item.(Item)); ok {
					picked = append(picked, value)
				}
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
		if opts.Continue = page.GetContinue(); opts.Continue == "" {
			return picked, nil
		}
	}
}

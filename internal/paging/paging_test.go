package paging_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/internal/paging"
)

// even lists 1,800 Nodes, with failures in place of some replies, and picks every other.
func even(t *testing.T, failures map[int]error) (_ []int, calls int, _ error) {
	list := func(_ context.Context, opts metav1.ListOptions) (*corev1.NodeList, error) {
		assert.Equal(t, "role", opts.LabelSelector)
		if calls++; failures[calls] != nil {
			return nil, failures[calls]
		}
		page := &corev1.NodeList{}
		next, _ := strconv.Atoi(opts.Continue)
		for ; next < 1800 && len(page.Items) < int(opts.Limit); next++ {
			page.Items = append(page.Items, corev1.Node{ObjectMeta: metav1.ObjectMeta{Generation: int64(next)}})
		}
		if next < 1800 {
			page.Continue = strconv.Itoa(next)
		}
		return page, nil
	}
	picked, err := paging.Collect(t.Context(), list, metav1.ListOptions{LabelSelector: "role"}, func(node *corev1.Node) (int, bool) {
		return int(node.Generation), node.Generation%2 == 0
	})
	return picked, calls, err
}

func TestEachObjectComesOnce(t *testing.T) {
	for wantCalls, failures := range map[int]map[int]error{
		4: nil,
		5: {3: apierrors.NewServiceUnavailable("only this page is asked for again")},
		7: {3: apierrors.NewResourceExpired("all pages are")},
	} {
		picked, calls, err := even(t, failures)
		require.NoError(t, err)
		assert.Equal(t, wantCalls, calls)
		require.Len(t, picked, 900)
		for i, number := range picked {
			require.Equal(t, 2*i, number)
		}
	}
}

func TestARefusalGivesNoPartOfTheList(t *testing.T) {
	picked, _, err := even(t, map[int]error{2: apierrors.NewUnauthorized("no")})
	assert.True(t, apierrors.IsUnauthorized(err), err)
	assert.Empty(t, picked)
}

package dryrun

import (
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

func (r request) isApply() bool { return r.contentType == string(types.ApplyPatchType) }

// result returns the object that a PUT or PATCH asks for, given the present one.
func (r request) result(now *object) (*object, error) {
	if r.method != http.MethodPatch {
		return r.decode(r.body)
	}
	patched, err := r.patch(now)
	if err != nil {
		// The libraries' messages quote values, which may be a Secret's.
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the patch (%s) is malformed, or does not apply to %s %s", r.contentType, r.resource.Resource, r.name))
	}
	return r.decode(patched)
}

func (r request) patch(now *object) (patch []byte, err error) {
	if patch = r.body; r.isApply() {
		if patch, err = yaml.YAMLToJSON(patch); err != nil || now == nil {
			return patch, err
		}
	}
	original, err := now.MarshalJSON()
	if err != nil {
		return nil, err
	}
	switch types.PatchType(r.contentType) {
	case types.JSONPatchType:
		operations, err := jsonpatch.DecodePatch(patch)
		if err != nil {
			return nil, err
		}
		return operations.Apply(original)
	case types.MergePatchType:
		return jsonpatch.MergePatch(original, patch)
	case types.StrategicMergePatchType, types.ApplyPatchType:
		// Field ownership is not tracked, so an apply merges and never prunes.
		typed, err := scheme.Scheme.New(now.GroupVersionKind())
		if err == nil {
			return strategicpatch.StrategicMergePatch(original, patch, typed)
		}
		if r.isApply() {
			return jsonpatch.MergePatch(original, patch)
		}
	}
	return nil, fmt.Errorf("unsupported patch type %s", r.contentType)
}

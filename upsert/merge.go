package upsert

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// fields is an object in its JSON form, where what is unset is absent.
type fields = map[string]any

// Merge lays the fields that want sets over live, as [Ensure] does. It is for
// an edit passed to [Mutate] in which what is wanted depends on what is there.
func Merge[T Object](live, want T) error { return merge(live, want) }

func merge(live, want Object) error {
	liveFields, liveErr := runtime.DefaultUnstructuredConverter.ToUnstructured(live)
	wantFields, wantErr := runtime.DefaultUnstructuredConverter.ToUnstructured(asStored(want))
	if err := errors.Join(liveErr, wantErr); err != nil {
		return err
	}
	// Typed clients blank the first two, and an update ignores the third.
	for _, key := range []string{"apiVersion", "kind", "status"} {
		delete(wantFields, key)
	}
	if covers(liveFields, wantFields) {
		return nil
	}
	overlay(liveFields, wantFields)
	reflect.ValueOf(live).Elem().SetZero()
	return runtime.DefaultUnstructuredConverter.FromUnstructured(liveFields, live)
}

// asStored returns want as it would read back from the server.
func asStored(want Object) Object {
	want = deepCopy(want)
	// A copy of a live object has these, which only the server may set.
	want.SetResourceVersion("")
	want.SetUID("")
	want.SetGeneration(0)
	want.SetCreationTimestamp(metav1.Time{})
	want.SetManagedFields(nil)
	switch object := want.(type) {
	case *corev1.ConfigMap:
		emptyForNil(object.BinaryData)
	case *corev1.Secret:
		emptyForNil(object.Data)
		for key, value := range object.StringData {
			if object.Data == nil {
				object.Data = map[string][]byte{}
			}
			object.Data[key] = []byte(value)
		}
		object.StringData = nil
	case *corev1.Service:
		// An unset target port marshals as 0, and the server turns it into the port.
		for i := range object.Spec.Ports {
			if port := &object.Spec.Ports[i]; port.TargetPort.String() == "0" {
				port.TargetPort.IntVal = port.Port
			}
		}
	}
	return want
}

// emptyForNil keeps an empty value from being taken for one that is not set.
func emptyForNil(data map[string][]byte) {
	for key, value := range data {
		if value == nil {
			data[key] = []byte{}
		}
	}
}

// covers reports whether live agrees with all that want sets.
func covers(live, want any) bool {
	switch want := want.(type) {
	case nil:
		return true
	case fields:
		// Being there at all can be the setting, as with emptyDir: {}.
		live, present := live.(fields)
		for key, value := range want {
			// The server fills in a few required strings, such as a roleRef's apiGroup.
			if defaulted := key == "apiGroup" && value == ""; !defaulted && !covers(live[key], value) {
				return false
			}
		}
		return present
	case []any:
		live, _ := live.([]any)
		return slices.EqualFunc(live, want, covers)
	}
	return live == want
}

func overlay(live, want fields) {
	for key, value := range want {
		liveChild, liveIsMap := live[key].(fields)
		wantChild, wantIsMap := value.(fields)
		switch {
		case covers(live[key], value):
		case liveIsMap && wantIsMap:
			overlay(liveChild, wantChild)
		default:
			live[key] = value
		}
	}
}

// differences names the fields that differ, and never their values.
func differences(before, after Object) string {
	beforeFields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(before)
	afterFields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(after)
	paths := differingPaths("", beforeFields, afterFields)
	const most = 4
	if len(paths) > most {
		paths = append(paths[:most], "more")
	}
	return strings.Join(paths, ", ") + " differed"
}

func differingPaths(prefix string, before, after fields) (paths []string) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		beforeChild, beforeIsMap := before[key].(fields)
		afterChild, afterIsMap := after[key].(fields)
		if beforeIsMap || afterIsMap {
			paths = append(paths, differingPaths(prefix+key+".", beforeChild, afterChild)...)
		} else if !reflect.DeepEqual(before[key], after[key]) {
			paths = append(paths, prefix+key)
		}
	}
	return paths
}

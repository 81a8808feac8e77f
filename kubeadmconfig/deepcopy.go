package kubeadmconfig

import "reflect"

// DeepCopy returns a copy that shares nothing that can be changed.
func (c *Config) DeepCopy() *Config { return clone(c) }

// DeepCopy returns a copy that shares nothing that can be changed.
func (c *InitConfiguration) DeepCopy() *InitConfiguration { return clone(c) }

// DeepCopy returns a copy that shares nothing that can be changed.
func (c *ClusterConfiguration) DeepCopy() *ClusterConfiguration { return clone(c) }

// DeepCopy returns a copy that shares nothing that can be changed.
func (c *JoinConfiguration) DeepCopy() *JoinConfiguration { return clone(c) }

// DeepCopy returns a copy that shares nothing that can be changed.
func (c *ResetConfiguration) DeepCopy() *ResetConfiguration { return clone(c) }

// DeepCopy returns a copy that shares nothing that can be changed.
func (c *UpgradeConfiguration) DeepCopy() *UpgradeConfiguration { return clone(c) }

func clone[T any](value T) T {
	unshare(reflect.ValueOf(&value).Elem())
	return value
}

// unshare replaces all that v refers to with copies. Unexported fields stay
// shared: they belong to values that never change, such as tokens.
func unshare(v reflect.Value) {
	if v.IsZero() {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(unshared(v.Elem()).Addr())
	case reflect.Interface:
		v.Set(unshared(v.Elem()))
	case reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			unshare(v.Index(i))
		}
	case reflect.Map:
		entries := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			entries.SetMapIndex(key, unshared(value))
		}
		v.Set(entries)
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				unshare(field)
			}
		}
	}
}

func unshared(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	unshare(copied)
	return copied
}

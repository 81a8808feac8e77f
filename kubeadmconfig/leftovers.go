package kubeadmconfig

import (
	"fmt"
	"slices"
	"strconv"
)

// leftovers are the stored fields, at one level of a document and below it,
// that this version does not know. Nil means none.
type leftovers struct {
	here   object
	deeper map[string]*leftovers
}

func (l *leftovers) orNew() *leftovers {
	if l == nil {
		return &leftovers{object{}, map[string]*leftovers{}}
	}
	return l
}

func (l *leftovers) with(key string, value any) *leftovers {
	l = l.orNew()
	l.here[key] = value
	return l
}

func (l *leftovers) below(key string, child *leftovers) *leftovers {
	if child != nil {
		l = l.orNew()
		l.deeper[key] = child
	}
	return l
}

// restore puts the fields back wherever their parent still exists.
func (l *leftovers) restore(into any) {
	if l == nil {
		return
	}
	switch into := into.(type) {
	case object:
		for key, value := range l.here {
			if _, taken := into[key]; !taken {
				into[key] = value
			}
		}
		for key, child := range l.deeper {
			child.restore(into[key])
		}
	case []any:
		for i, key := range entryKeys(into) {
			l.deeper[key].restore(into[i])
		}
	}
}

func (l *leftovers) paths(at field) (paths []string) {
	if l == nil {
		return nil
	}
	for key := range l.here {
		paths = append(paths, string(at.child(key)))
	}
	for key, child := range l.deeper {
		paths = append(paths, child.paths(at.child(key))...)
	}
	slices.Sort(paths)
	return paths
}

// entryKeys identifies a list's entries by name, so that leftovers follow their
// entry when the list is edited.
func entryKeys(entries []any) []string {
	keys, seen := make([]string, len(entries)), map[string]int{}
	for i, entry := range entries {
		fields, _ := entry.(object)
		name, named := fields["name"].(string)
		switch seen[name]++; {
		case !named:
			keys[i] = strconv.Itoa(i)
		case seen[name] == 1:
			keys[i] = name
		default:
			keys[i] = fmt.Sprintf("%s#%d", name, seen[name])
		}
	}
	return keys
}

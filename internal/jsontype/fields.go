package jsontype

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// structFields is what JSON makes of a struct's fields, and of those of the structs that it embeds.
type structFields struct {
	visible []visibleField
	hidden  string // the name of the first unexported field that has data
}

type visibleField struct {
	name     string
	jsonName string
	place    place
}

// fieldsOf sorts the fields of a struct, which is embedded in the given structs.
func fieldsOf(p place, embeddedIn []reflect.Type) (fields structFields) {
	if slices.Contains(embeddedIn, p.Type) || isBookkeeping(p.Type) {
		return fields
	}
	for f := range p.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		at := place{f.Type, p.addressable}
		if f.Type.Kind() == reflect.Pointer {
			at = place{f.Type.Elem(), true}
		}
		embedsStruct := f.Anonymous && at.Kind() == reflect.Struct
		omitsZero := slices.Contains(strings.Split(options, ","), "omitzero")
		hasNoJSONForm := at.Kind() == reflect.Func || at.Kind() == reflect.Chan
		switch {
		case mayBeLost(f):
		// It has nothing to carry.
		case omitsZero && hasNoJSONForm:
			// JSON leaves it out while it is nil.
		case embedsStruct && name == "":
			inner := fieldsOf(at, append(embeddedIn, p.Type))
			fields.visible = append(fields.visible, inner.visible...)
			fields.hidden = cmp.Or(fields.hidden, inner.hidden)
		case f.IsExported() || embedsStruct:
			fields.visible = append(fields.visible, visibleField{f.Name, cmp.Or(name, f.Name), at})
		case f.Type.Size() > 0 && !isProtoMessage(p.Type):
			fields.hidden = cmp.Or(fields.hidden, f.Name)
		}
	}
	return fields
}

// mayBeLost reports whether a field is known to hold nothing that has to be carried.
func mayBeLost(f reflect.StructField) bool {
	return f.Tag.Get("json") == "-" || f.Name == "_" || isBookkeeping(withoutPointer(f.Type))
}

func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// isBookkeeping reports whether a type is known to hold nothing that belongs in a result.
func isBookkeeping(t reflect.Type) bool {
	switch t {
	case reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.Once](), reflect.TypeFor[sync.WaitGroup]():
		return true
	}
	return false
}

// isProtoMessage reports whether protobuf generated a struct. Even an empty message has unexported fields.
func isProtoMessage(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ ProtoMessage() }]())
}

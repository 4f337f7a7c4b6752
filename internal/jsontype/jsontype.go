// Package jsontype finds out whether encoding/json carries all the data of a type.
package jsontype

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/rcoord/rcoord/internal/errs"
)

// Type is what there is to know about sending one type as JSON.
type Type struct {
	// Err is an ErrInvalid if JSON cannot carry the type's data.
	Err error
	// byPointer means that the type has a part such as big.Int, whose methods JSON finds only
	// if it is given a pointer to the value.
	byPointer bool
}

// known has the Type of each reflect.Type, since a handle may be made for every call.
var known sync.Map

// Of returns the Type of T.
func Of[T any]() Type {
	t := reflect.TypeFor[T]()
	cached, _ := known.Load(t)
	if result, ok := cached.(Type); ok {
		return result
	}
	c := typeCheck{seen: map[place]bool{}}
	err := c.check(place{t, true})
	result := Type{byPointer: c.byPointer}
	if err != nil {
		result.Err = errs.Invalid("JSON cannot carry a %s: %v", t, err)
	}
	known.Store(t, result)
	return result
}

// Marshal is json.Marshal that finds every method of the value's parts. t is the Type of T.
func Marshal[T any](t Type, value T) ([]byte, error) {
	if t.byPointer {
		return json.Marshal(&value)
	}
	return json.Marshal(value)
}

// place is a type where it stands in a value. JSON calls the methods of a pointer to the type only
// where it is addressable, which the values of a map are not.
type place struct {
	reflect.Type
	addressable bool
}

// typeCheck walks the parts of a type that JSON would visit.
type typeCheck struct {
	seen      map[place]bool
	byPointer bool
}

// check returns why JSON cannot carry the data at a place, or nil.
func (c *typeCheck) check(p place) error {
	if c.seen[p] {
		return nil
	}
	c.seen[p] = true
	if p.Kind() == reflect.Pointer {
		return c.check(place{p.Elem(), true})
	}
	pointer := reflect.PointerTo(p.Type)
	marshalsItself := marshals(p.Type) || p.addressable && marshals(pointer)
	var err error
	switch {
	case unmarshals(pointer): // A method of its own may fill fields that are not in the JSON.
		err = checkPromoted(p.Type, unmarshals, declaresUnmarshal)
	case marshalsItself:
		err = checkPromoted(p.Type, marshals, declaresMarshal)
	}
	if err != nil {
		return err
	}
	if marshalsItself && unmarshals(pointer) {
		c.byPointer = c.byPointer || !marshals(p.Type)
		return nil
	}
	switch p.Kind() {
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("%s has no form in JSON", p.Type)
	case reflect.Slice:
		return c.check(place{p.Elem(), true})
	case reflect.Array:
		return c.check(place{p.Elem(), p.addressable})
	case reflect.Map:
		if !isJSONKey(p.Key()) {
			return fmt.Errorf("the keys of %s have no form in JSON", p.Type)
		}
		return c.check(place{p.Elem(), false})
	case reflect.Struct:
		return c.checkStruct(p, marshalsItself)
	}
	return nil // What an interface holds is not known before the function has run.
}

// checkStruct refuses a struct that has data in an unexported field, or in two fields of one name.
// Every caller would get a zero there.
func (c *typeCheck) checkStruct(p place, marshalsItself bool) error {
	fields := fieldsOf(p, nil)
	if marshalsItself && len(fields.visible) > 0 {
		return nil // Its method decides which fields count.
	}
	if fields.hidden != "" {
		return fmt.Errorf("%s has data in the unexported field %s (tag it `json:\"-\"` if it may be lost)", p.Type, fields.hidden)
	}
	names := map[string]bool{}
	for _, f := range fields.visible {
		if names[f.jsonName] {
			return fmt.Errorf("%s has two fields named %q, and JSON keeps one at most (give each a name of its own)", p.Type, f.jsonName)
		}
		names[f.jsonName] = true
		err := c.check(f.place)
		if err != nil {
			return fmt.Errorf("field %s: %w", f.name, err)
		}
	}
	return nil
}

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
		switch {
		case mayBeLost(f):
		case slices.Contains(strings.Split(options, ","), "omitzero") && (at.Kind() == reflect.Func || at.Kind() == reflect.Chan):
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

func marshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func unmarshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Unmarshaler]()) || t.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isJSONKey(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return t.Kind() == reflect.String || zero.CanInt() || zero.CanUint() || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// Package jsontype finds out whether encoding/json carries all the data of a type.
package jsontype

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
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
	marshalsByPointer := p.addressable && marshals(pointer)
	marshalsItself := marshals(p.Type) || marshalsByPointer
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
		if !marshals(p.Type) {
			c.byPointer = true
		}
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

func marshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func unmarshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Unmarshaler]()) || t.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isJSONKey(t reflect.Type) bool {
	zero := reflect.Zero(t)
	isInteger := zero.CanInt() || zero.CanUint()
	return t.Kind() == reflect.String || isInteger || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

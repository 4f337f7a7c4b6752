package ronce

import (
	"encoding/json"
	"strings"

	"github.com/rcoord/rcoord/internal/jsontype"
)

// decodeJSON is json.Unmarshal that refuses a field which T lacks. Such a field has usually been
// renamed, and leaving it out would give the caller a zero in its place.
func decodeJSON[T any](t jsontype.Type, text string) (T, error) {
	var value T
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	strictErr := decoder.Decode(&value)
	if strictErr == nil && decoder.InputOffset() == int64(len(text)) {
		return value, nil
	}

	var lenient T
	err := json.Unmarshal([]byte(text), &lenient)
	if err != nil || strictErr == nil {
		return lenient, err
	}
	// A MarshalJSON method can add fields that it computes. T does not lack those.
	again, err := jsontype.Marshal(t, lenient)
	if err != nil || !hasFieldsOf(document(string(again)), document(text)) {
		return lenient, strictErr
	}
	return lenient, nil
}

// document returns valid JSON as maps, slices and plain values.
func document(text string) (doc any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber() // Not every number fits a float64.
	_ = decoder.Decode(&doc)
	return doc
}

// hasFieldsOf reports whether every field of the stored document, at any depth, is also in doc.
func hasFieldsOf(doc, stored any) bool {
	switch stored := stored.(type) {
	case map[string]any:
		fields, _ := doc.(map[string]any)
		for name, storedField := range stored {
			field, ok := fields[name]
			if !ok || !hasFieldsOf(field, storedField) {
				return false
			}
		}
	case []any:
		items, _ := doc.([]any)
		for i, storedItem := range stored {
			if i >= len(items) || !hasFieldsOf(items[i], storedItem) {
				return false
			}
		}
	}
	return true
}

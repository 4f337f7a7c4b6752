// Package primitives is the table of primitives that the tests range over.
//
// A [Primitive] is a row. It states its [Property] values, and has the few calls that a test needs
// to use it without knowing which primitive it is. A test chooses its rows by property:
//
//	for _, p := range primitives.With(primitives.Leased).Without(primitives.Shared) { ... }
//
// So a new primitive gets all such tests from one new row in table.go. If a guarantee does not
// apply to it, add a property that says why, and do not leave the row out by name.
//
// The package uses today's API, so integration/mixed cannot import it: those tests are also built
// against an earlier release.
package primitives

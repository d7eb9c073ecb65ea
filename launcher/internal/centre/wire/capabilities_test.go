package wire_test

// With this import, the tests of every message cover the capabilities' too.
import _ "github.com/gorun/gorun/launcher"

package main

import "testing"

func TestPythonVersion(t *testing.T) {
	for version, want := range map[string]string{
		"1.2.3":                "1.2.3",
		"0.0.1-dev.1798595000": "0.0.1.dev1798595000",
		"1.0.0-rc.2":           "1.0.0rc2",
		"1.0.0-beta1":          "1.0.0b1",
		"1.0":                  "",
		"1.0.0-next":           "",
	} {
		if got, err := pythonVersion(version); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q and %v, want %q", version, got, err, want)
		}
	}
}

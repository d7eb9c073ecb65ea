package hostfile

import "testing"

func TestFinder(t *testing.T) {
	find := Finder([]string{"a.one", "B", "a.two", "B"})
	for name, want := range map[string]int{"a.one": 0, "A": 0, "a.TWO": 2, "a.three": -1, "b": 1, "b.one": 1, "c": -1, "": -1} {
		if got := find(name); got != want {
			t.Errorf("%q is at %d, want %d", name, got, want)
		}
	}
}

package visible

import "testing"

func TestSizeUsesTheLargestUnitThatFits(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 1023: "1023 B", 64 << 10: "64 KiB", 3 << 29: "1.5 GiB", 2 << 50: "2048 TiB"} {
		if got := Size(bytes); got != want {
			t.Errorf("%d: got %q, want %q", bytes, got, want)
		}
	}
}

package hostinfo

import (
	"fmt"
	"maps"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestAGrantListsGPUsOnlyIfSomeAreWithheld(t *testing.T) {
	all := fstest.MapFS{}
	for i := range 3 {
		all[fmt.Sprint("dev/nvidia", i)] = &fstest.MapFile{}
		all[fmt.Sprint("dev/dri/renderD", 128+i)] = &fstest.MapFile{}
		all[fmt.Sprintf("proc/driver/nvidia/gpus/0000:0%d:00.0/information", i)] = &fstest.MapFile{
			Data: fmt.Appendf(nil, "GPU UUID: \t GPU-%d\nDevice Minor: \t %[1]d\n", i)}
	}
	own := maps.Clone(all)
	if diff := cmp.Diff(Grant{}, readGrant(all, own)); diff != "" {
		t.Errorf("with every GPU:\n%s", diff)
	}
	delete(own, "dev/nvidia0")
	delete(own, "dev/dri/renderD129")
	want := Grant{NVIDIA: []string{"GPU-1", "GPU-2"}, AMD: []string{"/dev/dri/renderD128", "/dev/dri/renderD130"}}
	if diff := cmp.Diff(want, readGrant(all, own)); diff != "" {
		t.Errorf("with some:\n%s", diff)
	}
}

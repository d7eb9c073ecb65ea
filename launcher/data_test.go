package launcher

import (
	"bytes"
	"encoding/gob"
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/centre/plan"
)

// wantPlainData checks that a plan which has been saved and read back would run the
// same command.
func wantPlainData(t *testing.T, p *Plan) {
	t.Helper()
	for _, tool := range []plan.Tool{mpirunTool{}, srunTool{}, jsrunTool{}, blaunchTool{}} {
		gob.Register(tool)
	}
	var saved bytes.Buffer
	read := *p.decided
	read.spec = plan.Job{}
	if err := gob.NewEncoder(&saved).Encode(p.decided.spec); err != nil {
		t.Fatal(err)
	} else if err := gob.NewDecoder(&saved).Decode(&read.spec); err != nil {
		t.Fatal(err)
	}
	var before, after strings.Builder
	if p.Describe(&before) != nil || read.describe(&after) != nil || before.String() != after.String() {
		t.Errorf("the plan was\n%s\nand is now\n%s", &before, &after)
	}
}

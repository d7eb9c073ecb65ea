package hostinfo

import (
	"strings"
	"testing"
)

func TestAFileThatTheLauncherLacksTooGetsTheNearestName(t *testing.T) {
	here := tree(t, map[string]string{"train.py": "", "a.py": "", "src/eval.py": "", "run.sh*": ""})
	there := t.TempDir()
	for command, want := range map[string]string{
		"sh train.py":     "Copy it there",
		"sh trian.py":     "no such file either. Did you mean train.py?",
		"sh Train.PY":     "Did you mean train.py?",
		"sh train":        "Did you mean train.py?",
		"sh scr/eval.py":  "Did you mean src/eval.py?",
		"./rnu.sh":        "Did you mean run.sh?",
		"sh zzz.py":       "no such file either. Check its name",
		"sh predict.py":   "no such file either. Check its name",
		"sh /no/such/dir": "no such file either. Check its name",
	} {
		argv := strings.Fields(command)
		_, problems := CheckProgram(there, argv, nil)
		if len(problems) != 1 {
			t.Fatalf("%s: %v", command, problems)
		}
		if got := problems[0].Reconsider(here, argv, false); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

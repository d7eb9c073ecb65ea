package preload

import (
	"fmt"
	"strings"
	"testing"
)

func TestPythonsCommandLine(t *testing.T) {
	for line, want := range map[string]string{
		"python train.py -m x":             "{[python] script [train.py -m x]}",
		"python3 -u -X dev -Werror t.py":   "{[python3 -u -X dev -W error] script [t.py]}",
		"/v/python3.12 -um pkg.train -c 1": "{[/v/python3.12 -u] -m [pkg.train -c 1]}",
		"python -mpkg a":                   "{[python] -m [pkg a]}",
		"python -c pass a":                 "{[python] -c [pass a]}",
		"bash run.sh":                      "must start with python",
		"python -":                         "nothing to run",
		"python -i t.py":                   "option -i",
		"python -u":                        "nothing to run",
		"python -W":                        "nothing to run",
	} {
		c, err := parse(strings.Fields(line))
		got := fmt.Sprint(c)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestOnlyModulesNamesReachPython(t *testing.T) {
	for name, ok := range map[string]bool{"torch._dynamo": true, "größe": true, "a'b": false, "a.": false, "scikit-learn": false, "mpi4py.MPI": false, strings.Repeat("a", 2000): false} {
		if err := Validate([]string{name}, []string{"python", "t.py"}); (err == nil) != ok {
			t.Errorf("%.20s: %v", name, err)
		}
	}
}

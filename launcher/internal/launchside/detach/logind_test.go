package detach

import "testing"

func TestWhomLogindKills(t *testing.T) {
	for _, c := range []struct {
		settings, user string
		want           bool
	}{
		{"KillOnlyUsers=\nKillExcludeUsers=\nKillUserProcesses=no\n", "ann", false},
		{"KillOnlyUsers=\nKillExcludeUsers=\nKillUserProcesses=yes\n", "ann", true},
		{"KillOnlyUsers=\nKillExcludeUsers=\nKillUserProcesses=yes\n", "root", false},
		{"KillOnlyUsers=\nKillExcludeUsers=bob ann\nKillUserProcesses=yes\n", "ann", false},
		{"KillOnlyUsers=\nKillExcludeUsers=bob ann\nKillUserProcesses=yes\n", "root", true},
		{"KillOnlyUsers=bob\nKillExcludeUsers=\nKillUserProcesses=yes\n", "ann", false},
		{"KillOnlyUsers=bob ann\nKillExcludeUsers=\nKillUserProcesses=no\n", "ann", true},
		{"", "ann", false},
	} {
		if got := killsAtLogout(properties(c.settings), c.user); got != c.want {
			t.Errorf("%s with %q: got %v", c.user, c.settings, got)
		}
	}
}

package doctor

import "slices"

func (h *Host) loginFailed() bool { return h.Login.Error != "" && h.SetupError == "" }

// checkSetup has rows only if some host's container or set-up failed.
func checkSetup(e *exam) {
	if !slices.ContainsFunc(e.hosts, func(h *Host) bool { return h.SetupError != "" }) {
		return
	}
	e.hosts = slices.DeleteFunc(slices.Clone(e.hosts), (*Host).loginFailed)
	for _, h := range e.hosts {
		e.cells[h].text = "done"
		if h.SetupError != "" {
			e.cells[h].text = "failed"
			e.flag(h, failure, h.SetupError, "")
		}
	}
}

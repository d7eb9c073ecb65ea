package doctor

import (
	"fmt"
	"strings"
)

func checkHealth(e *exam) {
	for _, h := range e.hosts {
		var texts []string
		if h.Unhealthy != "" {
			e.flag(h, failure, h.Unhealthy, "Repair the host, or leave it out with --exclude.")
			texts = append(texts, "fails the health check")
		}
		for _, trouble := range h.Troubles {
			remedy := ""
			texts = append(texts, trouble.What)
			if trouble.Hardware {
				remedy = "Have it reset or repaired, or leave the host out with --exclude."
			}
			e.flag(h, warning, trouble.What, remedy)
		}
		e.cells[h].text = strings.Join(texts, "; ")
	}
	for _, h := range e.hosts {
		if e.cells[h].text == "" && len(e.problems) > 0 {
			e.cells[h].text = "nothing wrong found"
		}
	}
}

// checkBandwidth shows the median for every host that keeps up, so that they fold.
func checkBandwidth(e *exam) {
	for _, h := range e.hosts {
		switch speed := h.Bandwidth; {
		case speed == nil:
		case speed.Error != "":
			e.cells[h].text = "not measured"
			e.flag(h, warning, "the bandwidth test failed: "+speed.Error, "")
		case speed.Slow:
			e.cells[h].text = bitRate(speed.Rate)
			e.flag(h, warning, fmt.Sprintf("the network is slow: %s at best, where the median host has %s", bitRate(speed.Rate), bitRate(speed.Median)),
				"Check the host's cable, port and load, or leave it out with --exclude.")
		default:
			e.cells[h].text = "median " + bitRate(speed.Median) + " over TCP"
		}
	}
}

func bitRate(bytesPerSecond float64) string {
	if bits := 8 * bytesPerSecond; bits >= 1e9 {
		return fmt.Sprintf("%.1f Gbit/s", bits/1e9)
	}
	return fmt.Sprintf("%.0f Mbit/s", 8*bytesPerSecond/1e6)
}

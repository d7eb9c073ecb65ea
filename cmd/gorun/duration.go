package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// parseDuration reads seconds, Go's units with days in front, or a scheduler's [DAYS-]HH:MM:SS.
func parseDuration(s string) (time.Duration, error) {
	days, rest := "0", digits(s)
	if seconds, err := parseReal(s); err == nil {
		rest = strconv.FormatFloat(seconds, 'f', -1, 64) + "s"
	} else if before, after, found := strings.Cut(rest, "d"); found && !strings.ContainsAny(before, "hms") {
		days, rest = before, after
		if rest == "" {
			rest = "0"
		}
	} else if strings.ContainsAny(rest, ":-") {
		clock := regexp.MustCompile(`^(?:(\d+)-)?(\d+)(?::([0-5]?\d)(?::([0-5]?\d))?)?$`).FindStringSubmatch(rest)
		if clock != nil && clock[1] == "" && clock[4] == "" {
			return 0, fmt.Errorf("%s is minutes and seconds to Slurm, and hours and minutes to LSF; write 00:%[1]s or %[1]s:00", rest)
		} else if clock != nil {
			days, rest = "0"+clock[1], clock[2]+"h0"+clock[3]+"m0"+clock[4]+"s"
		}
	}
	hours, daysErr := time.ParseDuration(days + "h")
	d, err := time.ParseDuration(rest)
	if daysErr != nil || err != nil || d < 0 || hours < 0 || hours > (math.MaxInt64-d)/24 {
		return 0, fmt.Errorf("want seconds or a duration such as 90s or 1h30m, not %q", s)
	}
	return 24*hours + d, nil
}

func parsePositiveDuration(s string) (time.Duration, error) {
	d, err := parseDuration(s)
	if err == nil && d == 0 {
		err = errors.New("want a time above 0")
	}
	return d, err
}

// parseGrace returns a negative time for 0, because launcher.Options takes zero for the
// default.
func parseGrace(s string) (time.Duration, error) {
	d, err := parseDuration(s)
	if d == 0 {
		d = -1
	}
	return d, err
}

func byDefault(d time.Duration) string { return fmt.Sprintf(" Default: %.0fs.", d.Seconds()) }

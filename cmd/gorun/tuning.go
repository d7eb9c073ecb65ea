package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A setting is a variable that Horovod's library reads in each rank.
type setting struct {
	variable string
	// key is the setting's place in the config file, as section.name.
	key  string
	kind kind
	// needs names another variable. Unless that is set, horovodrun drops this one.
	needs string
}

// A kind says which values a setting takes, and how they are written.
type kind int

const (
	setsOne kind = iota + 1
	setsZero
	wholeNumber
	megabytes
	realNumber
	fraction
	anyText
)

const (
	autotuneVariable   = "HOROVOD_AUTOTUNE"
	timelineVariable   = "HOROVOD_TIMELINE"
	stallCheckVariable = "HOROVOD_STALL_CHECK_DISABLE"
)

// tuningSections is the part of the flag table that only sets variables.
func tuningSections(r *request) []section {
	value := func(names, arg string, s setting, help string) *flag {
		f := &flag{names: names, arg: arg, setting: s, help: help}
		f.set = func(text string) (err error) {
			r.tuning[s.variable], err = s.kind.format(text)
			return err
		}
		return f
	}
	// A switch and its opposite set the same variable, and exclude each other.
	toggle := func(name string, s setting, help string) *flag {
		f := value(name, "", s, help)
		f.rivalry = s.variable
		return f
	}
	logTime := func(name, key string, k kind, help string) *flag {
		f := value(name, "", setting{"HOROVOD_LOG_HIDE_TIME", key, k, ""}, help)
		f.rivalry = "timestamp"
		return f
	}
	logLevel := value("--log-level", "LEVEL", setting{"HOROVOD_LOG_LEVEL", "logging.level", anyText, ""},
		"Have Horovod log from this level up.")
	logLevel.choices = []string{"TRACE", "DEBUG", "INFO", "WARNING", "ERROR", "FATAL"}

	return []section{
		{title: "Horovod's collectives", advanced: true, flags: []*flag{
			value("--fusion-threshold-mb", "MB", setting{"HOROVOD_FUSION_THRESHOLD", "params.fusion_threshold_mb", megabytes, ""},
				"Fuse tensors into buffers of this size; 0 turns fusion off."),
			value("--cycle-time-ms", "MS", setting{"HOROVOD_CYCLE_TIME", "params.cycle_time_ms", realNumber, ""},
				"Gather tensors for this long before each exchange."),
			value("--cache-capacity", "N", setting{"HOROVOD_CACHE_CAPACITY", "params.cache_capacity", wholeNumber, ""},
				"Remember N tensor names, to save negotiating them again."),
			toggle("--hierarchical-allreduce", setting{"HOROVOD_HIERARCHICAL_ALLREDUCE", "params.hierarchical_allreduce", setsOne, ""},
				"Reduce within each host, then across hosts."),
			toggle("--no-hierarchical-allreduce", setting{"HOROVOD_HIERARCHICAL_ALLREDUCE", "", setsZero, ""},
				"Never reduce in two levels, even when autotuning."),
			toggle("--hierarchical-allgather", setting{"HOROVOD_HIERARCHICAL_ALLGATHER", "params.hierarchical_allgather", setsOne, ""},
				"Gather within each host, then across hosts."),
			toggle("--no-hierarchical-allgather", setting{"HOROVOD_HIERARCHICAL_ALLGATHER", "", setsZero, ""},
				"Never gather in two levels, even when autotuning."),
			toggle("--torus-allreduce", setting{"HOROVOD_TORUS_ALLREDUCE", "params.torus_allreduce", setsOne, ""},
				"Reduce in two levels, with NCCL for both."),
			toggle("--no-torus-allreduce", setting{"HOROVOD_TORUS_ALLREDUCE", "", setsZero, ""},
				"Never use the torus, even when autotuning."),
		}},
		{title: "Horovod's autotuner", advanced: true, flags: []*flag{
			toggle("--autotune", setting{autotuneVariable, "autotune.enabled", setsOne, autotuneVariable},
				"Search for the fastest settings while training. The flags below need this one."),
			toggle("--no-autotune", setting{autotuneVariable, "", setsZero, autotuneVariable},
				"Overrule a config file that turns the search on."),
			value("--autotune-log-file", "FILE", setting{"HOROVOD_AUTOTUNE_LOG", "autotune.log_file", anyText, autotuneVariable},
				"Record each trial and its score."),
			value("--autotune-warmup-samples", "N", setting{"HOROVOD_AUTOTUNE_WARMUP_SAMPLES", "autotune.warmup_samples", wholeNumber, autotuneVariable},
				"Ignore the first N samples."),
			value("--autotune-steps-per-sample", "N", setting{"HOROVOD_AUTOTUNE_STEPS_PER_SAMPLE", "autotune.steps_per_sample", wholeNumber, autotuneVariable},
				"Score each sample over N steps."),
			value("--autotune-bayes-opt-max-samples", "N", setting{"HOROVOD_AUTOTUNE_BAYES_OPT_MAX_SAMPLES", "autotune.bayes_opt_max_samples", wholeNumber, autotuneVariable},
				"End each Bayesian search after N samples."),
			value("--autotune-gaussian-process-noise", "X", setting{"HOROVOD_AUTOTUNE_GAUSSIAN_PROCESS_NOISE", "autotune.gaussian_process_noise", fraction, autotuneVariable},
				"Expect this much noise in the scores, from 0 to 1."),
		}},
		{title: "Horovod's timeline and stall check", advanced: true, flags: []*flag{
			value("--timeline-filename", "FILE", setting{timelineVariable, "timeline.filename", anyText, timelineVariable},
				"Trace Horovod's operations into a JSON file."),
			toggle("--timeline-mark-cycles", setting{"HOROVOD_TIMELINE_MARK_CYCLES", "timeline.mark_cycles", setsOne, timelineVariable},
				"Show fusion cycles in that trace."),
			toggle("--no-timeline-mark-cycles", setting{"HOROVOD_TIMELINE_MARK_CYCLES", "", setsZero, timelineVariable},
				"Leave fusion cycles out of it."),
			toggle("--stall-check", setting{stallCheckVariable, "stall_check.enabled", setsZero, ""},
				"Warn when some ranks submit a tensor and others do not."),
			toggle("--no-stall-check", setting{stallCheckVariable, "", setsOne, ""},
				"Do not watch for such stalls."),
			value("--stall-check-warning-time-seconds", "N", setting{"HOROVOD_STALL_CHECK_TIME_SECONDS", "stall_check.warning_time_seconds", wholeNumber, ""},
				"Warn of a stall after N seconds."),
			value("--stall-check-shutdown-time-seconds", "N", setting{"HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", "stall_check.shutdown_time_seconds", wholeNumber, ""},
				"End Horovod after a stall of N seconds."),
		}},
		{title: "Horovod's libraries and log", advanced: true, flags: []*flag{
			toggle("--mpi-threads-disable", setting{"HOROVOD_MPI_THREADS_DISABLE", "library_options.mpi_threads_disable", setsOne, ""},
				"Start MPI without support for threads."),
			toggle("--no-mpi-threads-disable", setting{"HOROVOD_MPI_THREADS_DISABLE", "", setsZero, ""},
				"Start MPI with support for threads."),
			value("--num-nccl-streams", "N", setting{"HOROVOD_NUM_NCCL_STREAMS", "library_options.num_nccl_streams", wholeNumber, ""},
				"Spread NCCL's work over N streams."),
			value("--thread-affinity", "CPU", setting{"HOROVOD_THREAD_AFFINITY", "library_options.thread_affinity", wholeNumber, ""},
				"Pin Horovod's background thread to this CPU."),
			value("--gloo-timeout-seconds", "N", setting{"HOROVOD_GLOO_TIMEOUT_SECONDS", "library_options.gloo_timeout_seconds", wholeNumber, ""},
				"Fail a Gloo operation after N seconds."),
			logLevel,
			logTime("--log-with-timestamp", "logging.with_timestamp", setsZero, "Put the time in Horovod's own log lines."),
			logTime("--log-without-timestamp", "", setsOne, "Leave the time out of them."),
			logTime("--no-log-hide-timestamp", "", setsZero, "The old name of `--log-with-timestamp`."),
			logTime("--log-hide-timestamp", "", setsOne, "The old name of `--log-without-timestamp`."),
		}},
	}
}

// format turns a flag's text into the variable's, as horovodrun writes it.
func (k kind) format(text string) (string, error) {
	switch k {
	case setsOne:
		return "1", nil
	case setsZero:
		return "0", nil
	case wholeNumber, megabytes:
		n, err := parseInteger(text, 0, math.MaxInt/k.scale())
		return strconv.Itoa(n * k.scale()), err
	case realNumber, fraction:
		x, err := parseReal(text)
		if err != nil {
			return "", err
		}
		return pythonFloat(x), k.checkRange(x)
	}
	return text, nil
}

func (k kind) scale() int {
	if k == megabytes {
		return 1 << 20
	}
	return 1
}

func (k kind) checkRange(x float64) error {
	switch {
	case math.IsNaN(x) || math.IsInf(x, 0):
		return errors.New("want a finite number")
	case k == fraction && (x < 0 || x > 1):
		return fmt.Errorf("want a number from 0 to 1, not %v", x)
	case x < 0:
		return fmt.Errorf("want 0 or more, not %v", x)
	}
	return nil
}

// pythonFloat writes x as Python's str does.
func pythonFloat(x float64) string {
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	text := strconv.FormatFloat(x, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// tuningEnv lists the variables that the flags and the config file set.
func (r *request) tuningEnv() []string {
	active := map[string]bool{
		"":               true,
		autotuneVariable: r.tuning[autotuneVariable] == "1",
		timelineVariable: r.tuning[timelineVariable] != "",
	}
	switchedOnBy := map[string]string{autotuneVariable: "--autotune", timelineVariable: "--timeline-filename"}
	var env []string
	for _, f := range r.table.flags() {
		s := f.setting
		value, ok := r.tuning[s.variable]
		// Each variable has exactly one flag with a key.
		if !ok || s.key == "" {
			continue
		}
		if active[s.needs] {
			env = append(env, s.variable+"="+value)
		} else if r.given[f.name()] && s.needs != s.variable {
			r.warn("%s has no effect without %s", f.name(), switchedOnBy[s.needs])
		}
	}
	if r.options.TCP {
		env = append(env, "NCCL_IB_DISABLE=1")
	}
	return env
}

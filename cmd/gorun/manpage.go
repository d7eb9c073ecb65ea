package main

import (
	"fmt"
	"strings"
)

const (
	manDescription = "gorun starts one copy of PROGRAM for each rank, on this machine, over SSH, or inside a Slurm or LSF job. " +
		"It tells each rank its place through the variables that Horovod and PyTorch read, gathers the output, " +
		"and stops every rank when one fails. It takes all of horovodrun's flags."
	manDoctor = "`gorun doctor` checks the hosts, their networks and the program without starting a job, and gives a remedy for each problem."
)

func exitStatuses() [][2]string {
	return [][2]string{
		{"0", "Every rank succeeded."},
		{"1", "The launch failed or a host was lost. For `gorun doctor`, a job would fail."},
		{"2", "A flag or an input file is wrong, and nothing was started."},
		{"124", "`--timeout` or `--stall-timeout` ran out."},
		{"128+N", "Signal N killed the first rank to fail, or stopped gorun."},
		{"other", "The status of the first rank to fail, which may also be one of the above."},
	}
}

func flagVariables() [][2]string {
	return [][2]string{
		{"HOROVOD_START_TIMEOUT", "The default of `--start-timeout`."},
		{"HOROVOD_ELASTIC_TIMEOUT", "The default of `--elastic-timeout`."},
		{"XDG_STATE_HOME", "Holds `gorun/jobs`, the records of your jobs. Default: `~/.local/state`."},
		{"GORUN_HISTORY", "With `off`, nothing is kept of a foreground job that has ended."},
		{"OMPI_MCA_plm_rsh_agent", "The default of `--rsh`, unless a scheduler or an SSH flag says how to log in."},
	}
}

func (t table) manPage() string {
	var b strings.Builder
	item := func(term, text string) { fmt.Fprintf(&b, ".TP\n%s\n%s\n", roff("`"+term+"`"), roff(text)) }
	items := func(title string, rows [][2]string) {
		fmt.Fprintf(&b, ".SH %s\n", title)
		for _, row := range rows {
			item(row[0], row[1])
		}
	}
	fmt.Fprintf(&b, ".TH GORUN 1 \"\" gorun\n.nh\n.ad l\n.SH NAME\ngorun \\- %s\n", summary)
	fmt.Fprintf(&b, ".SH SYNOPSIS\n%s\n.br\n%s\n.br\n%s\n", jobUsage, doctorUse, verbUsage)
	fmt.Fprintf(&b, ".SH DESCRIPTION\n%s\n.PP\n%s\n.PP\n%s\n.SH OPTIONS\n", roff(manDescription), roff(manDoctor), roff(syntax))
	for _, s := range t {
		fmt.Fprintf(&b, ".SS %s\n", roff(s.title))
		for _, f := range s.flags {
			text := f.description()
			if f.setting.variable != "" {
				text += " See `" + f.setting.variable + "`."
			}
			item(f.synopsis(), text)
		}
	}
	fmt.Fprintf(&b, ".SH JOBS\n%s\n", roff(jobSyntax))
	for _, v := range verbs() {
		item("gorun job "+v.synopsis(), v.help)
	}
	items("ENVIRONMENT", flagVariables())
	items("EXIT STATUS", exitStatuses())
	items("EXAMPLES", examples())
	b.WriteString(".SH SEE ALSO\n.BR ssh_config (5),\n.BR mpirun (1),\n.BR srun (1),\nand the manual in the docs folder that comes with gorun.\n")
	return b.String()
}

// roff escapes a line of text, and sets what stands in backquotes in bold.
func roff(text string) string {
	parts := strings.Split(strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`).Replace(text), "`")
	for i := 1; i < len(parts); i += 2 {
		parts[i] = `\fB` + parts[i] + `\fR`
	}
	return strings.Join(parts, "")
}

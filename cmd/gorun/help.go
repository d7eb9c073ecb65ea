package main

import (
	"fmt"
	"slices"
	"strings"
)

const (
	summary   = "start a distributed training job on many hosts"
	jobUsage  = "gorun [flags] [NAME=value ...] PROGRAM [ARGUMENT ...]"
	doctorUse = "gorun doctor [flags] [PROGRAM [ARGUMENT ...]]"
	syntax    = "Flags end at the program's name, or at `--`. A flag may be shortened while it stays unambiguous. " +
		"A TIME is seconds, or a duration such as `1h30m`, `2d`, `01:30:00` or `2-12:00:00`."

	helpWidth  = 80
	helpIndent = 28
)

func examples() [][2]string {
	return [][2]string{
		{"gorun -np 4 python train.py", "four ranks on this machine"},
		{"gorun -np 8 -H a:4,b:4 python train.py", "eight ranks on two hosts"},
		{"gorun python train.py", "fill a Slurm or LSF allocation"},
		{"gorun doctor -H a,b python train.py", "check the hosts first"},
		{"gorun --dry-run -H a,b python train.py", "show what would run where"},
		{"gorun job stacks", "see where a job's ranks are"},
		{"gorun job --help", "list what else gorun job does"},
	}
}

// document returns one of the texts that gorun prints in place of a job.
func (t table) document(name string) string {
	switch name {
	case "version":
		return versionLine()
	case "man":
		return t.manPage()
	case "bash":
		return t.bashCompletion()
	case "zsh":
		return t.zshCompletion()
	case "fish":
		return t.fishCompletion()
	case "help-all":
		return t.fullHelp()
	}
	return t.shortHelp()
}

// commonFlags are the flags that --help explains. It only names the others, so
// that it stays short as flags are added.
const commonFlags = `--num-proc --hosts --hostfile --slots-per-host -x --container --sync
	--output-filename --max-restarts --detach --ssh-port --verbose --help-all`

func (t table) shortHelp() string {
	var common, others strings.Builder
	for _, s := range t {
		var names []string
		for _, f := range s.flags {
			if slices.Contains(strings.Fields(commonFlags), f.name()) {
				common.WriteString(twoColumns(f.synopsis(), f.description()))
			} else {
				names = append(names, f.name())
			}
		}
		if !s.advanced && len(names) > 0 {
			others.WriteString(twoColumns(s.title, strings.Join(names, " ")))
		}
	}
	return helpOpening() + "\nCommon flags:\n" + common.String() +
		"\nMore flags, which --help-all explains:\n" + others.String() +
		"\nIt also has horovodrun's flags for elastic jobs and for tuning Horovod.\n"
}

func (t table) fullHelp() string {
	var b strings.Builder
	b.WriteString(helpOpening() + "\n" + wrap("", syntax))
	for _, s := range t {
		fmt.Fprintf(&b, "\n%s:\n", s.title)
		for _, f := range s.flags {
			b.WriteString(twoColumns(f.synopsis(), f.description()))
		}
	}
	return b.String()
}

func helpOpening() string {
	var b strings.Builder
	fmt.Fprintf(&b, "gorun: %s\n\nUsage:\n  %s\n  %s\n  %s\n\nExamples:\n", summary, jobUsage, doctorUse, verbUsage)
	for _, e := range examples() {
		fmt.Fprintf(&b, "  %-42s %s\n", e[0], e[1])
	}
	return b.String()
}

// twoColumns sets a term beside its text. A long term gets a line to itself.
func twoColumns(term, text string) string {
	head := "  " + term + "  "
	if len(head) > helpIndent {
		return "  " + term + "\n" + wrap(strings.Repeat(" ", helpIndent), text)
	}
	return wrap(fmt.Sprintf("%-*s", helpIndent, head), text)
}

func (f *flag) synopsis() string {
	return strings.TrimSpace(strings.Join(f.spellings(), ", ") + " " + f.arg)
}

func (f *flag) description() string {
	if f.choices == nil {
		return f.help
	}
	return fmt.Sprintf("%s %s is %s.", f.help, f.arg, alternatives(f.choices))
}

// plain drops the backquotes that mark code in a help text.
func plain(text string) string { return strings.ReplaceAll(text, "`", "") }

// wrap fills lines with text. The first starts with head, and the rest align.
func wrap(head, text string) string {
	var b strings.Builder
	line := head
	for word := range strings.FieldsSeq(plain(text)) {
		if len(line) > len(head) && len(line)+len(word) >= helpWidth {
			b.WriteString(strings.TrimRight(line, " ") + "\n")
			line = strings.Repeat(" ", len(head))
		}
		line += word + " "
	}
	return b.String() + strings.TrimRight(line, " ") + "\n"
}

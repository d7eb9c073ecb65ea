package main

import (
	"fmt"
	"strings"
)

const (
	summary   = "start a distributed training job on many hosts"
	jobUsage  = "gorun [flags] [NAME=value ...] PROGRAM [ARGUMENT ...]"
	doctorUse = "gorun doctor [flags] [PROGRAM [ARGUMENT ...]]"
	syntax    = "Flags end at the program's name, or at `--`. A flag may be shortened while it stays unambiguous. " +
		"A TIME is seconds, or a duration such as `1h30m`."

	helpWidth  = 80
	helpIndent = 28
)

func examples() [][2]string {
	return [][2]string{
		{"gorun -np 4 python train.py", "four ranks on this machine"},
		{"gorun -np 8 -H a:4,b:4 python train.py", "eight ranks on two hosts"},
		{"gorun python train.py", "fill a Slurm or LSF allocation"},
		{"gorun doctor -H a,b python train.py", "check the hosts first"},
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
	}
	return t.help(name == "help-all")
}

func (t table) help(all bool) string {
	var b strings.Builder
	fmt.Fprintf(&b, "gorun: %s\n\nUsage:\n  %s\n  %s\n  %s\n\nExamples:\n", summary, jobUsage, doctorUse, verbUsage)
	for _, e := range examples() {
		fmt.Fprintf(&b, "  %-42s %s\n", e[0], e[1])
	}
	b.WriteString("\n" + wrap("", syntax))
	for _, s := range t {
		if s.advanced && !all {
			continue
		}
		fmt.Fprintf(&b, "\n%s:\n", s.title)
		for _, f := range s.flags {
			head := "  " + f.synopsis() + "  "
			if len(head) > helpIndent {
				b.WriteString(strings.TrimRight(head, " ") + "\n")
				head = ""
			}
			b.WriteString(wrap(fmt.Sprintf("%-*s", helpIndent, head), f.description()))
		}
	}
	return b.String()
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

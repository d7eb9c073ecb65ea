package main

import (
	"fmt"
	"strings"
)

// hint is the first clause of a flag's help, free of anything that a shell's
// completion syntax would need escaped.
func (f *flag) hint() string {
	text := plain(f.help)
	if end := strings.IndexAny(text, ".:;,"); end >= 0 {
		text = text[:end]
	}
	return strings.ReplaceAll(text, "'", "’")
}

func (f *flag) takesFile() bool { return f.arg == "FILE" || f.arg == "PROGRAM" }

const bashTemplate = `# bash completion for gorun
_gorun() {
	local word=${COMP_WORDS[COMP_CWORD]} flag='' owed=0 i
	COMPREPLY=()
	if [[ ${COMP_WORDS[1]} == job ]] && ((COMP_CWORD > 1)); then
		((COMP_CWORD > 2)) || flag='%s'
		case ${COMP_WORDS[2]}:$word in
%s		esac
		mapfile -t COMPREPLY < <(compgen -W "$flag" -- "$word")
		return
	fi
	for ((i = 1; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == [=:@] ]]; then
			# bash cuts words at these: what follows is part of the same value.
			((owed)) || flag='' owed=1
		elif ((owed)); then
			((owed--))
		else
			flag=${COMP_WORDS[i]}
			case $flag in
			%s) owed=2 ;;
			%s) owed=1 ;;
			-*) ;;
			*)
				[[ $i$flag == 1doctor || ${COMP_WORDS[i + 1]} == = ]] && continue
				mapfile -t COMPREPLY < <(compgen -f -- "$word")
				return
				;;
			esac
		fi
	done
	[[ $word == = ]] && word=
	if ((owed)); then
		case $flag in
%s		esac
	elif [[ $word == -* ]]; then
		mapfile -t COMPREPLY < <(compgen -W '%s' -- "$word")
	else
		mapfile -t COMPREPLY < <(compgen -c -- "$word"; ((COMP_CWORD > 1)) || compgen -W 'doctor job' -- "$word")
	fi
}
complete -o filenames -F _gorun gorun
`

func (t table) bashCompletion() string {
	var byValueCount [3][]string
	var all []string
	var cases strings.Builder
	for _, f := range t.flags() {
		n := len(strings.Fields(f.arg))
		byValueCount[n] = append(byValueCount[n], f.spellings()...)
		all = append(all, f.spellings()...)
		var source string
		switch {
		case f.choices != nil:
			source = "-W '" + strings.Join(f.choices, " ") + "'"
		case f.takesFile():
			source = "-f"
		case f.arg == "DIR":
			source = "-d"
		default:
			continue
		}
		fmt.Fprintf(&cases, "\t\t%s) mapfile -t COMPREPLY < <(compgen %s -- \"$word\") ;;\n", strings.Join(f.spellings(), "|"), source)
	}
	var options strings.Builder
	for _, v := range verbs() {
		if v.options != nil {
			fmt.Fprintf(&options, "\t\t%s:-*) flag='%s' ;;\n", v.name, v.spellings())
		}
	}
	return fmt.Sprintf(bashTemplate, strings.Join(verbNames(), " "), options.String(),
		strings.Join(byValueCount[2], "|"), strings.Join(byValueCount[1], "|"), cases.String(), strings.Join(all, " "))
}

func (t table) zshCompletion() string {
	var b strings.Builder
	b.WriteString("#compdef gorun\nif (( CURRENT > 2 )) && [[ $words[2] == job ]]; then\n  case $CURRENT:$words[3]:$PREFIX in\n")
	fmt.Fprintf(&b, "    3:*) compadd %s ;;\n", strings.Join(verbNames(), " "))
	for _, v := range verbs() {
		if v.options != nil {
			fmt.Fprintf(&b, "    *:%s:-*) compadd -- %s ;;\n", v.name, v.spellings())
		}
	}
	b.WriteString(`  esac
  return
elif (( CURRENT == 2 )) && [[ $PREFIX != -* ]]; then
  compadd doctor job
elif [[ $words[2] == doctor ]]; then
  shift words
  (( CURRENT-- ))
fi
_arguments -S \
`)
	for _, f := range t.flags() {
		action, equals, values := " ", "", ""
		switch {
		case f.choices != nil:
			action = "(" + strings.Join(f.choices, " ") + ")"
		case f.takesFile():
			action = "_files"
		case f.arg == "DIR":
			action = "_files -/"
		}
		for placeholder := range strings.FieldsSeq(f.arg) {
			equals, values = "=", values+":"+placeholder+":"+action
		}
		for _, s := range f.spellings() {
			fmt.Fprintf(&b, "  '*%s%s[%s]%s' \\\n", s, equals, f.hint(), values)
		}
	}
	b.WriteString("  '(-)1:program:_command_names -e' \\\n  '*::argument:_default'\n")
	return b.String()
}

func (t table) fishCompletion() string {
	var b strings.Builder
	b.WriteString(`# fish completion for gorun
complete -c gorun -n 'test (count (commandline -opc)) = 1' -a doctor -d 'Check the hosts'
complete -c gorun -n 'test (count (commandline -opc)) = 1' -a job -d 'Work on your jobs'
function __gorun_after
	string match -qr -- "^$argv" (string join ' ' -- (commandline -opc)[2..-1] '')
end
`)
	for _, v := range verbs() {
		fmt.Fprintf(&b, "complete -c gorun -n '__gorun_after \"job \\$\"' -f -a %s -d '%s'\n", v.name, (&flag{help: v.help}).hint())
		if v.options != nil {
			fmt.Fprintf(&b, "complete -c gorun -n '__gorun_after job %s' -f -a '%s'\n", v.name, v.spellings())
		}
	}
	for _, f := range t.flags() {
		b.WriteString(`complete -c gorun -n 'not __gorun_after "job "'`)
		for _, s := range f.spellings() {
			switch {
			case strings.HasPrefix(s, "--"):
				b.WriteString(" -l " + s[2:])
			case len(s) == 2:
				b.WriteString(" -s " + s[1:])
			default:
				b.WriteString(" -o " + s[1:])
			}
		}
		switch {
		case f.choices != nil:
			b.WriteString(" -x -a '" + strings.Join(f.choices, " ") + "'")
		case f.takesFile():
			b.WriteString(" -r")
		case f.arg == "DIR":
			b.WriteString(" -x -a '(__fish_complete_directories)'")
		case f.arg != "":
			b.WriteString(" -x")
		}
		fmt.Fprintf(&b, " -d '%s'\n", f.hint())
	}
	return b.String()
}

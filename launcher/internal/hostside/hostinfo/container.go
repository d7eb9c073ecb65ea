package hostinfo

import "strings"

// InContainer corrects the remedies of problems that were found in a container, which
// has the ranks' directory dir but lacks most of its host's other files.
func InContainer(problems []Problem, dir string) {
	for i, p := range problems {
		if p.Remedy == copyRemedy && !strings.Contains(p.What, dir+"/") {
			problems[i].Remedy = "The container lacks it. Add it to the image, or mount it with --container-args."
		} else if p.Remedy == installRemedy {
			problems[i].Remedy = "That is the image's PATH, without what its entry point or runscript would add, as gorun runs neither.\n" +
				"Give the program's full path, set PATH with --setup, or add the program to the image."
		}
	}
}

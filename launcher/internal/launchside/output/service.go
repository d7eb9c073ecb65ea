package output

import (
	"strings"

	"github.com/gorun/gorun/launcher/internal/centre/event"
)

// labelOf is label for a rank or a service. A service's name stands for the rank, and is shown
// even where ranks are not, or its lines would pass for theirs.
func (c Config) labelOf(source *event.Source, stream int) label {
	if source.Service != "" {
		format := c.format()
		if !strings.Contains(format, "{rank}") {
			format = horovodrunPrefix
		}
		c.Prefix = new(strings.ReplaceAll(format, "{rank}", source.Service))
	}
	return c.label(source.Slot, stream)
}

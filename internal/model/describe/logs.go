package describe

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

// LogFormat turns one line of a machine's kernel log into text that ends in a newline.
type LogFormat func(line []byte) string

// ParseLogFormat returns the format for a value of --log-format.
func ParseLogFormat(name string) (LogFormat, error) {
	switch name {
	case "raw":
		return func(line []byte) string { return string(line) }, nil
	case "omni":
		return structured(omniLine), nil
	case "dmesg":
		return structured(dmesgLines), nil
	}
	return nil, fmt.Errorf("unknown log format %q; use raw, omni or dmesg", name)
}

type logEntry struct {
	Time     string `json:"talos-time"`
	Level    string `json:"talos-level"`
	Facility string `json:"facility"`
	Priority string `json:"priority"`
	Message  string `json:"msg"`
	Seq      uint64 `json:"seq"`
	// Clock counts microseconds since boot.
	Clock uint64 `json:"clock"`
}

func structured(format func(logEntry) []string) LogFormat {
	return func(line []byte) string {
		// A link that broke leaves half a line, which must not end the whole log.
		lines := []string{strings.TrimSpace(string(line))}
		var entry logEntry
		if json.Unmarshal(line, &entry) == nil {
			entry.Message = strings.TrimSuffix(entry.Message, "\n")
			lines = format(entry)
		}
		for i := range lines {
			lines[i] = OneLine(lines[i])
		}
		return strings.Join(lines, "\n") + "\n"
	}
}

func omniLine(e logEntry) []string {
	return []string{fmt.Sprintf("%s %-5s %s  facility=%s priority=%s seq=%d clock=%d",
		e.Time, strings.ToUpper(cmp.Or(e.Level, "info")), e.Message, e.Facility, e.Priority, e.Seq, e.Clock)}
}

func dmesgLines(e logEntry) []string {
	lines := strings.Split(e.Facility+": "+e.Message, "\n")
	for i, line := range lines {
		lines[i] = fmt.Sprintf("[%5d.%06d] %s", e.Clock/1e6, e.Clock%1e6, line)
	}
	return lines
}

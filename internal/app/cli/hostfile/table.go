package hostfile

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// maxTitleLines is how far down the header may be.
const maxTitleLines = 20

// row is a host in the making.
type row struct {
	entry
	protocol string
}

// column fills in one field. It returns what the cell should look like, if it is wrong.
type column func(into *row, cell string) (want string)

func textColumn(field func(*row) *string) column {
	return func(into *row, cell string) string { *field(into) = cell; return "" }
}

func switchColumn(field func(*row) *bool) column {
	return func(into *row, cell string) string {
		cell = strings.ToLower(cell)
		if *field(into) = slices.Contains([]string{"yes", "y", "true", "1", "x"}, cell); *field(into) || slices.Contains([]string{"no", "n", "false", "0"}, cell) {
			return ""
		}
		return "yes or no"
	}
}

var columns = map[string]column{
	"name":          textColumn(func(r *row) *string { return &r.Name }),
	"site":          textColumn(func(r *row) *string { return &r.Site }),
	"bmc":           textColumn(func(r *row) *string { return &r.BMC.Address }),
	"protocol":      textColumn(func(r *row) *string { return &r.protocol }),
	"username":      textColumn(func(r *row) *string { return &r.BMC.Username }),
	"password":      textColumn(func(r *row) *string { return &r.BMC.Password }),
	"passwordenv":   textColumn(func(r *row) *string { return &r.BMC.PasswordEnv }),
	"fingerprint":   textColumn(func(r *row) *string { return &r.BMC.Fingerprint }),
	"bootmac":       textColumn(func(r *row) *string { return &r.BootMAC }),
	"arch":          textColumn(func(r *row) *string { return &r.Arch }),
	"preset":        textColumn(func(r *row) *string { return &r.Preset }),
	"installdisk":   textColumn(func(r *row) *string { return &r.InstallDisk }),
	"wipeonrelease": textColumn(func(r *row) *string { return &r.WipeOnRelease }),
	"machine":       textColumn(func(r *row) *string { return &r.Machine }),
	"insecure":      switchColumn(func(r *row) *bool { return &r.BMC.Insecure }),
	"legacyboot":    switchColumn(func(r *row) *bool { return &r.BMC.LegacyBoot }),
	"keepon":        switchColumn(func(r *row) *bool { return &r.KeepOn }),
	"paused":        switchColumn(func(r *row) *bool { return &r.Paused }),
	"protecteddisks": func(into *row, cell string) string {
		into.ProtectedDisks = splitList(cell)
		return ""
	},
	"labels": func(into *row, cell string) string {
		for _, label := range splitList(cell) {
			key, value, _ := strings.Cut(label, "=")
			if key = strings.TrimSpace(key); strings.ContainsAny(key, ": ") || strings.Contains(value, "=") {
				return "labels such as rack=r1; role=worker"
			}
			into.Labels[key] = strings.TrimSpace(value)
		}
		return ""
	},
}

// otherNames are the headings that people give the same columns.
var otherNames = map[string]string{
	"host": "name", "hostname": "name", "server": "name", "servername": "name", "node": "name",
	"address": "bmc", "bmcaddress": "bmc", "bmcip": "bmc", "bmcipaddress": "bmc", "bmcurl": "bmc", "bmchost": "bmc",
	"ipmi": "bmc", "ipmiaddress": "bmc", "ipmiip": "bmc", "bmcprotocol": "protocol", "bmctype": "protocol",
	"user": "username", "login": "username", "bmcuser": "username", "bmcusername": "username", "ipmiuser": "username", "ipmiusername": "username",
	"pass": "password", "bmcpass": "password", "bmcpassword": "password", "ipmipassword": "password",
	"mac": "bootmac", "macaddress": "bootmac", "bootmacaddress": "bootmac", "pxemac": "bootmac",
	"architecture": "arch", "protecteddisk": "protecteddisks", "bmcfingerprint": "fingerprint", "bmcinsecure": "insecure",
}

var labelHeading = regexp.MustCompile(`(?i)^\s*labels?\s*[:. ]\s*(\S+)\s*$`)

// columnName returns a key of columns, "label:KEY", or "".
func columnName(heading string) string {
	if match := labelHeading.FindStringSubmatch(heading); match != nil {
		return "label:" + match[1]
	}
	name := strings.Join(strings.FieldsFunc(strings.ToLower(heading), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), "")
	if columns[name] != nil {
		return name
	}
	return otherNames[name]
}

func splitList(cell string) (items []string) {
	for item := range strings.FieldsFuncSeq(cell, func(r rune) bool { return strings.ContainsRune(",;\n", r) }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// findHeader tries each separator, and skips any title above the header.
func findHeader(text string) (table *csv.Reader, header []string) {
	for _, comma := range ",;\t|" {
		table := csv.NewReader(strings.NewReader(text))
		table.Comma, table.FieldsPerRecord, table.TrimLeadingSpace = comma, -1, comma != '\t'
		for range maxTitleLines {
			header, err := table.Read()
			if errors.Is(err, io.EOF) {
				break
			}
			has := func(name string) bool {
				return slices.ContainsFunc(header, func(heading string) bool { return columnName(heading) == name })
			}
			if reachable := has("bmc") || has("bootmac"); err == nil && has("name") && reachable {
				return table, header
			}
		}
	}
	return nil, nil
}

func (r *reader) readTable(file, text string) {
	table, header := findHeader(text)
	if table == nil {
		r.refuse(file, 0, "found neither YAML documents with a kind, nor the header of a CSV", "start a CSV with a row such as name,bmc,username,password,boot mac")
		return
	}
	names := r.readHeader(file, table, header)
	for {
		cells, err := table.Read()
		if errors.Is(err, io.EOF) {
			return
		} else if malformed, ok := errors.AsType[*csv.ParseError](err); ok {
			r.refuse(file, malformed.StartLine, malformed.Err.Error(), `put a cell that holds a quote in quotes, and double its own: "pa""ss"`)
			return
		}
		line, _ := table.FieldPos(0)
		if strings.TrimSpace(strings.Join(cells, "")) != "" && !slices.Equal(cells, header) {
			r.readRow(file, line, header, names, cells)
		}
	}
}

func (r *reader) readHeader(file string, table *csv.Reader, header []string) (names []string) {
	line, _ := table.FieldPos(0)
	for _, heading := range header {
		name := columnName(heading)
		guess := yamlfile.Suggest(heading, slices.Sorted(maps.Keys(columns)))
		switch {
		case name != "" && slices.Contains(names, name):
			r.refuse(file, line, fmt.Sprintf("the columns %q and %q mean the same", header[slices.Index(names, name)], heading), "remove or rename one")
		// These guard data, so a slip of the pen must not pass with a warning.
		case name == "" && slices.Contains([]string{"protecteddisks", "paused", "installdisk", "wipeonrelease"}, guess):
			r.refuse(file, line, fmt.Sprintf("there is no column %q", heading), fmt.Sprintf("did you mean %q?", guess))
		case name == "" && strings.TrimSpace(heading) != "":
			r.warn(file, line, fmt.Sprintf("the column %.60q is not carried over", heading), `to make it a label, head it "label:KEY"`)
		}
		names = append(names, name)
	}
	return names
}

func (r *reader) readRow(file string, line int, header, names, cells []string) {
	host := row{entry: entry{Labels: resource.Labels{}}}
	for i, raw := range cells {
		cell := strings.TrimSpace(raw)
		switch {
		case cell == "":
		case i >= len(names):
			r.refuse(file, line, "the row has more cells than the header", "put a cell that holds the separator in quotes")
			return
		case strings.TrimSpace(header[i]) == "":
			r.warn(file, line, fmt.Sprintf("column %d has no heading, and is not carried over", i+1), "")
		case strings.HasPrefix(names[i], "label:"):
			host.Labels[strings.TrimPrefix(names[i], "label:")] = cell
		case names[i] != "":
			if want := columns[names[i]](&host, cell); want != "" {
				r.refuse(file, line, fmt.Sprintf("the cell under %q cannot be read", header[i]), "write "+want)
			} else if names[i] == "password" && !strings.HasSuffix(raw, cell) {
				r.warn(file, line, "the spaces after a password are dropped", "if they belong to it, use the column passwordEnv")
			}
		}
	}
	if b := &host.BMC; host.protocol != "" && b.Address != "" && !strings.Contains(b.Address, "://") {
		b.Address = strings.ToLower(host.protocol) + "://" + b.Address
	}
	r.addEntry(file, line, host.entry)
}

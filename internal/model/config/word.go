package config

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/roostmetal/roost/internal/model/version"
)

// wordTypes are the sorts of text that have a grammar of their own.
var wordTypes = map[string]*scalarType{
	"diskSelector":   judged(diskLanguage.judge),
	"volumeSelector": judged(volumeLanguage.judge),
	"linkSelector":   judged(linkLanguage.judge),
	"oomTrigger":     judged(oomTriggerLanguage.judge),
	"oomRanking":     judged(oomRankingLanguage.judge),

	"addressName":  word("an IP address", "name the document after its address, such as 192.0.2.1", isIP),
	"prefixName":   word("an address with a prefix length", "name the document after its destination, such as 192.0.2.0/24", isPrefix),
	"hexBytes":     word("bytes in hexadecimal", "write it as 02:00:5e:10:00:01", isHexBytes),
	"linkName":     word("the name of a Linux link", "use up to 15 characters, with no space, / or :", isLinkName),
	"rulePriority": word("the rule's priority", "use a number from 1 to 32765, other than KubeSpan's 32500", isRulePriority),
	"routingTable": judged(judgeRoutingTable),
	"wireguardKey": wireguardKey,
	// Talos also takes the kernel's numbers for these.
	"failOverMAC": exactly("none", "active", "follow", "0", "1", "2"),

	"size":          judged(judgeSize),
	"sizeLimit":     judged(judgeSizeLimit),
	"systemVolume":  judged(judgeSystemVolume),
	"volumeName":    matching(`[A-Za-z0-9-]+`, "letters, digits and hyphens"),
	"partitionName": matching(`[A-Za-z0-9-]{1,34}`, "up to 34 letters, digits and hyphens"),
	"lvmName":       matching(`[\w-]{1,63}`, "up to 63 letters, digits, hyphens and underscores"),
	"arrayName":     matching(`[\w-]{1,32}`, "up to 32 letters, digits, hyphens and underscores"),

	"absolutePath":      word("an absolute path", "start it with /", path.IsAbs),
	"certificates":      word("certificates in PEM", "paste the PEM text as it is, not in base64", isCertificates),
	"containerName":     matching(`[a-z0-9-]{1,63}`, "up to 63 lower-case letters, digits and hyphens"),
	"containerNetwork":  exactly("none", "host"),
	"containerProfile":  exactly("restricted", "privileged"),
	"customizationName": word(`a Kubernetes name other than "customization"`, fixKubernetesName, isCustomizationName),
	"etcPath":           word("a path below /etc that Talos does not manage", "name another file, with no leading / or dot", isFreeEtcPath),
	"image":             matching(`([^/\s]+/)?[a-z0-9_./-]+(:[\w.-]{1,128})?(@sha256:[a-f0-9]{64})?`, "an image such as docker.io/library/nginx:1.29"),
	"millicores":        matching(`0*[1-9]\d*m`, "millicores such as 1500m"),
	"mountOption":       exactly("ro", "rw", "noexec", "nosuid", "nodev", "noatime", "rbind", "rshared"),
	"networkCondition":  exactly("addresses", "connectivity", "hostname", "etcfiles"),

	"authorizer": exactly("Node", "RBAC", "Webhook"),
	"objectName": word("a Kubernetes object's name", "use lower-case letters, digits, hyphens and dots", isObjectName),
}

var wireguardKey = word("a WireGuard key", "use 32 bytes in base64, as `wg genkey` and `wg pubkey` print them", func(s string) bool {
	key, err := base64.StdEncoding.DecodeString(s)
	return err == nil && len(key) == 32
})

func judged(judge func(setting)) *scalarType {
	t := *textType
	t.judge = judge
	return &t
}

// word is text that passes a test, or is empty.
func word(want, fix string, valid func(string) bool) *scalarType {
	return judged(func(s setting) { s.mustBe(want, fix, valid) })
}

func matching(pattern, want string) *scalarType {
	return word(want, "write it in that form", regexp.MustCompile(`^(`+pattern+`)$`).MatchString)
}

func exactly(words ...string) *scalarType {
	return judged(func(s setting) { s.mustBeOneOf(words...) })
}

// wordOf is a choice that Talos reads whatever its case. Each may end in @ and its first release.
func wordOf(choices []string) *scalarType {
	return judged(func(s setting) {
		known := knownTo(s.draft.in.Talos, choices)
		s.refuseIf(!s.is(known...), "must be one of "+strings.Join(known, ", "), "choose one of those")
	})
}

// knownTo keeps the names that a release of Talos knows, of a list such as xfs, btrfs@14.
func knownTo(talos version.Version, names []string) (known []string) {
	for _, entry := range names {
		if name, release, dated := strings.Cut(entry, "@"); !dated || reaches(talos, parseSince(release)) {
			known = append(known, name)
		}
	}
	return known
}

// reaches reports whether Talos is that release or a later one. A pre-release has the keys of its release.
func reaches(talos, since version.Version) bool {
	talos.Pre = ""
	return talos.Compare(since) >= 0
}

var isSize = parses(humanize.ParseBytes)

func judgeSize(s setting) {
	s.mustBe("a size", "write it as 100GB or 1TiB", isSize)
	warnOfDecimalComma(s)
}

var decimalComma = regexp.MustCompile(`,\d{1,2}(\D|$)`)

func warnOfDecimalComma(size setting) {
	if decimalComma.MatchString(size.text()) {
		size.draft.warn(size.origin, size.String()+" has a comma, which Talos drops, so that 1,5GB is 15GB", "write a decimal point")
	}
}

// judgeSizeLimit takes a size, from Talos 1.12 a share of the disk, and from 1.13 either with a
// minus sign, for what to leave free.
func judgeSizeLimit(s setting) {
	fix := "write it as 100GB or 1TiB"
	if s.draft.atLeast(12) {
		fix += ", or as a share from 0% to 100%"
	}
	s.mustBe("a size", fix, func(size string) bool {
		if s.draft.atLeast(13) {
			size = strings.TrimPrefix(size, "-")
		}
		if digits, isShare := strings.CutSuffix(size, "%"); isShare {
			share, err := strconv.ParseFloat(digits, 64)
			return s.draft.atLeast(12) && err == nil && share >= 0 && share <= 100
		}
		return isSize(size)
	})
	warnOfDecimalComma(s)
}

func judgeSystemVolume(s setting) {
	known := knownTo(s.draft.in.Talos, []string{"EPHEMERAL", "IMAGECACHE", "STATE@11", "ETCD@14", "CRI@14", "KUBELET@14", "LOG@14"})
	s.refuseIf(!slices.Contains(known, s.text()), "must be one of "+strings.Join(known, ", "), "choose one of those, or make it a UserVolumeConfig")
}

var namedRoutingTables = []string{"main", "local", "default", "unspec"}

func judgeRoutingTable(s setting) {
	const lastNumbered = 252
	n := s.number()
	numbered := n >= 1 && n <= lastNumbered && fmt.Sprint(n) == s.text()
	s.refuseIf(!numbered && !s.is(namedRoutingTables...), "must be a routing table", "use a number from 1 to 252, or main, local or default")
}

func isHexBytes(s string) bool { return parses(hex.DecodeString)(strings.ReplaceAll(s, ":", "")) }

var linkNameForm = regexp.MustCompile(`^[^/:\pZ\pC]+$`)

func isLinkName(s string) bool {
	return len(s) <= 15 && s != "." && s != ".." && linkNameForm.MatchString(s)
}

func isRulePriority(s string) bool {
	priority, err := strconv.ParseUint(s, 10, 32)
	return err == nil && !slices.Contains([]uint64{0, 32500, 32766, 32767}, priority)
}

func isCertificates(s string) bool { return x509.NewCertPool().AppendCertsFromPEM([]byte(s)) }

const fixKubernetesName = "use up to 63 letters, digits, -, _ and ., starting and ending with a letter or digit"

func isKubernetesName(s string) bool    { return len(validation.IsQualifiedName(s)) == 0 }
func isObjectName(s string) bool        { return len(validation.IsDNS1123Subdomain(s)) == 0 }
func isCustomizationName(s string) bool { return isKubernetesName(s) && s != "customization" }

var (
	etcFilesOfTalos   = strings.Fields("extensions.yaml hosts localtime machine-id os-release resolv.conf xattr.conf")
	etcFoldersOfTalos = strings.Fields("apparmor apparmor.d ca-certificates cni cri iscsi kubernetes lvm nvme pki selinux ssl")
)

func isFreeEtcPath(s string) bool {
	folder, _, _ := strings.Cut(s, "/")
	managed := slices.Contains(etcFilesOfTalos, s) || slices.Contains(etcFoldersOfTalos, folder)
	return filepath.IsLocal(s) && !strings.HasPrefix(s, ".") && !managed
}

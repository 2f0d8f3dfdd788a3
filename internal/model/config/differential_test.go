package config

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

var (
	mutantCount = flag.Int("mutants", 3, "how many mutants of each sample the differential test gives talosctl")
	mutantSeed  = flag.Uint64("mutant-seed", 1, "the seed of those mutants")
)

// validSamples returns patches that Talos accepts, at least one of each kind.
func validSamples(tb testing.TB, secrets *Secrets) documents {
	tb.Helper()
	data, err := os.ReadFile("testdata/valid.yaml")
	require.NoError(tb, err)
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(tb, err)
	der, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(tb, err)
	pair := KeyPair{secrets.Certs.Kubernetes.Certificate, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})}
	filled := strings.NewReplacer(": CERTIFICATE", fmt.Sprintf(": %q", []byte(pair.Certificate)), ": PRIVATE_KEY", fmt.Sprintf(": %q", []byte(pair.Key)))
	samples := parsed(tb, []byte(filled.Replace(string(data))))
	for i, sample := range samples {
		if sample.at("kind") != nil {
			samples[i] = sample.with(text(apiVersion), "apiVersion")
		}
	}
	return samples
}

func TestSamplesCoverEveryKindOfTalosctl(t *testing.T) {
	t.Parallel()
	j := newJudge(t)
	_, err := j.run("docs", "--config", "docs")
	require.NoError(t, err)
	documented, title := map[string]bool{}, regexp.MustCompile(`(?m)^title: (\w+Config)$`)
	pages := os.DirFS(filepath.Join(j.dir, "docs"))
	require.NoError(t, fs.WalkDir(pages, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		page, err := fs.ReadFile(pages, path)
		if found := title.FindSubmatch(page); found != nil {
			documented[string(found[1])] = true
		}
		return err
	}))

	sampled, known := map[string]bool{}, map[string]bool{}
	for _, sample := range validSamples(t, fixedSecrets()) {
		if kind := identify(sample).kind; kind != "" {
			sampled[kind] = true
		}
	}
	for kind, s := range talosSchema().kinds {
		if knownToJudge(s) {
			known[kind] = true
		}
	}
	assert.Equal(t, documented, known)
	assert.Equal(t, documented, sampled)
}

// spoilers gives, for each type of the schema, values on both sides of its rules.
var spoilers = map[string]string{
	"text": `a, eth0, eth1, "", " ", "a b", 192.0.2.1, "a.test:1", "os:operator", "os:meta:writer", NoExecute, "a:b:NoSchedule", -a, a..b, a._, Node,
		slow, all, Fast, none, active, better, count, layer2, .a, AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAM=, YQ==, ` + strings.Repeat("a", 64),
	"arg": `a, "", 1, [a]`, "bool": `true, false`, "int": `-1, 0, 1, 23, 24, 100, 101, 65535, 65536`, "u8": `0, 1, 2, 256`,
	"u16": `0, 1, 4094, 4095, 65536`, "u32": `-1, 0, 1, 2, 100, 150, 1279, 1280, 4294967296`, "mode": `0o600, 420, -1, rw`,
	"duration": `0s, -1s, 9s, 10s, 1d, 5, ""`, "ports": `0, 443, 8080, 1-443, 8081-9000, 9-1, 65536, "1 - 2", a`,
	"ip":       `192.0.2.2, 0.0.0.0, "::", "fe80::1%eth0", 192.0.2.2/24, 192.0.2.256, a.test, ""`,
	"prefix":   `10.0.0.1/8, 0.0.0.0/0, "::/0", "fd00::/64", 10.0.0.0, 10.0.0.0/33, ""`,
	"address":  `10.0.0.1, 0.0.0.0/0, "fe80::1%eth0", 10.0.0.1/33, ""`,
	"subnet":   `10.0.0.1, "!fd00::/8", "!", 10.0.0.0/33, ""`,
	"endpoint": `"[fd00::1]:1", 192.0.2.1, "a.test:1", ""`, "base64": `YQ==, "%", ""`, "bytes": `0, 1TiB, 1XB, ""`, "sizeCondition": `1GB, "< 2TB", big, ""`,
	"url": `"tcp://a:1", "udp://a", "tcp://a:1/b", "TCP://a:1", "http://a:1/", "https://a/b", "https://a:0", "https://a:70000", "https://:1", "grpc://a", a.test, /a, ""`,

	"diskSelector": `system_disk, '"a" in disk.symlinks', 'glob("a*", disk.model)', disk.size > 1u * GiB, disk.size > 1 * GB, disk.size > 100, disk.size == 1,
		disk.size, 'disk.name == "a"', 'disk.firmware_version == ""', 'disk.model.startsWith("a")', 'disk.model.lowerAscii() == "a"', 'has(disk.serial)',
		'disk.symlinks.exists(s, s.matches("a"))', 'volume.name == "a"', disk.size > 1u * KB, disk.rotational &&, 'dyn(true)', "true", ""`,
	"volumeSelector": `'volume.name == "xfs" && disk.serial == "a"', volume.offset > 1u * MiB, system_disk, 'glob("a", volume.label)', volume.label, volume.index == 1u, ""`,
	"linkSelector": `link.type == 1, link.type == 1u, 'link.driver == "igb"', link.speed_megabits > 1000, link.vlan.vid == 7u, link.bond_master.mii_mon > 0u,
		link.bridge_master.stp.enabled, link.vrf_master.table == 1, 'link.hardware_addr == "a"', 'mac(link.driver) == ""', link.mtu > 1u * kB, 'link.name == "a"', ""`,
	"oomTrigger": `'qos_memory_full_total[System] > 0.0', 'multiply_qos_vectors(d_qos_memory_max, {System: 8.0}) > 1.0', d_memory_some_avg60 > 1, memory_full_avg10,
		'qos_memory_peak[?Burstable].orValue(0.0) > 1.0', 'path == ""', ""`,
	"oomRanking":  `"1.0", "1", 'memory_max.hasValue() ? 0.0 : {Besteffort: 1.0}[class]', double(memory_peak), 'path == ""', memory_full_avg10, ""`,
	"addressName": `"fd00::1", 192.0.2.1/32, vip0`, "hexBytes": `"0200", "02:0", 02-00, ":", zz, ""`, "routingTable": `main, MAIN, unspec, 0, 252, 253, 1000, "007", ""`,
	"wireguardKey": `AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAM=, YQ==, "%", ""`, "failOverMAC": `follow, Follow, 2, 3, ""`,
	"size": `1, 1 GB, 2TiB, 10%, -1GB, big, ""`, "sizeLimit": `1, 1MB, 0%, 99.5%, 101%, -10%, -1GB, "${SIZE}", ""`,
	"systemVolume": `STATE, IMAGECACHE, EPHEMERAL, ephemeral, ETCD, META`, "volumeName": `A-1, a_b, ` + strings.Repeat("a", 40),
	"partitionName": `A-1, a_b, a.b, ` + strings.Repeat("a", 34) + ", " + strings.Repeat("a", 35),
	"certificates":  `YQ==, ""`, "authorizer": `Node, RBAC, rbac, ABAC, ""`,
}

// Choices are spoilt with words from all of them.
const (
	anyChoice = `"", a, none, "off", "on", Slow, all, any, better, count, filter-active, encap2+3, 802.1ad, 802.1Q, mac, DUID, phy,
		partition, Disk, directory, tmpfs, xfs, EXT4, btrfs, vfat`
	anyKey   = `a, A.b/c, a..b/c, a/b/c, -a, talos.dev/owned-labels, port, cpu, storage, authorization-mode, authorization-webhook-version, process, hostname`
	anyValue = `null, {}, [], [null], a, 1, "1", true, "true", [a], {a: b}`
)

// mutant is a sample with a change at one place.
type mutant struct {
	document *value
	path     []string // keys only
	shape    *shape   // of that place
	put      *value   // nil if what was there is removed
}

type mutator struct {
	*rand.Rand
	tb testing.TB
}

func (m mutator) from(list string) *value {
	var node yaml.Node
	require.NoError(m.tb, yaml.Unmarshal([]byte("["+list+"]"), &node), list)
	choices := node.Content[0].Content
	return untyped(choices[m.IntN(len(choices))])
}

// invent returns a value of a shape, which may or may not be a good one.
func (m mutator) invent(s *shape) *value {
	switch s.class {
	case classList:
		return list(m.invent(s.element))
	case classMap:
		return mapping(fields{m.from(anyKey).text: m.invent(s.element)})
	case classFree:
		return mapping(fields{m.from(anyKey).text: m.from(`a, 1, {}`)})
	case classStruct:
		f := fields{}
		if keys := m.usableKeys(s); len(keys) > 0 && m.IntN(4) > 0 {
			key := keys[m.IntN(len(keys))]
			f[key] = m.invent(s.fields[key])
		}
		return mapping(f)
	}
	for _, types := range []map[string]*scalarType{scalarTypes, wordTypes} {
		for name, scalar := range types {
			if scalar == s.scalar {
				require.Contains(m.tb, spoilers, name)
				return m.from(spoilers[name])
			}
		}
	}
	if words := s.scalar.words; words != nil {
		word := words[m.IntN(len(words))]
		return m.from(fmt.Sprintf(`%q, %[1]q, %[1]q, %q, a, ""`, word, strings.ToUpper(word)))
	}
	return m.from(anyChoice)
}

func (m mutator) usableKeys(s *shape) []string {
	return slices.DeleteFunc(s.keys(), func(key string) bool { return key == "kind" || key == "apiVersion" })
}

// spot is a place in a sample that can be changed.
type spot struct {
	path  []string
	shape *shape
	value *value // nil for a key that the sample leaves out
	// replace returns the sample with another value there, or with none.
	replace func(*value) *value
}

// spots lists all that is at and below a place, and the keys that could be.
func (m mutator) spots(here spot) []spot {
	all := []spot{here}
	for i, item := range here.value.elements() {
		all = append(all, m.spots(spot{here.path, here.shape.item(), item, func(v *value) *value {
			items := slices.Clone(here.value.items)
			items[i] = v
			return here.replace(list(slices.DeleteFunc(items, func(v *value) bool { return v == nil })...))
		}})...)
	}
	if here.value == nil || here.value.form != formMapping {
		return all
	}
	keys := m.usableKeys(here.shape)
	if here.shape.class != classStruct {
		keys = []string{m.from(anyKey).text}
		for _, pair := range here.value.entries {
			keys = append(keys, pair.key)
		}
	}
	for _, key := range keys {
		all = append(all, m.spots(spot{append(slices.Clip(here.path), key), here.shape.child(key), here.value.at(key), func(v *value) *value {
			return here.replace(here.value.with(v, key))
		}})...)
	}
	return all
}

func (m mutator) mutate(sample *value) mutant {
	spots := m.spots(spot{shape: shapeOf(identify(sample)), value: sample, replace: func(v *value) *value { return v }})[1:]
	// Most rules are about what the sample has, and most spots are keys that it leaves out.
	absent := m.IntN(3) == 0
	if some := slices.DeleteFunc(slices.Clone(spots), func(s spot) bool { return absent != (s.value == nil) }); len(some) > 0 {
		spots = some
	}
	at := spots[m.IntN(len(spots))]
	var put *value
	switch roll := m.IntN(10); {
	case roll == 0:
		put = m.from(anyValue)
	case roll <= 2 && at.value != nil:
	case roll <= 5 && len(at.value.elements()) > 0:
		put = list(append(slices.Clone(at.value.items), at.value.items[0])...)
	default:
		put = m.invent(at.shape)
	}
	return mutant{at.replace(put), at.path, at.shape, put}
}

// distinct returns mutants that differ from the sample and from each other. A small sample may
// have fewer than are wanted.
func (m mutator) distinct(sample *value, wanted int) (mutants []mutant) {
	const attemptsEach = 5
	for range wanted * attemptsEach {
		next := m.mutate(sample)
		repeated := slices.ContainsFunc(mutants, func(earlier mutant) bool { return earlier.document.equal(next.document) })
		if len(mutants) < wanted && !repeated && !next.document.equal(sample) {
			mutants = append(mutants, next)
		}
	}
	return mutants
}

// overlay lays a patch over a config with no help from the code under test. No sample has a list
// that the generated config has too, but for those that Talos replaces.
func overlay(base, patch *value) *value {
	if patch.form == formNull && base != nil {
		return base
	}
	if base == nil || base.form != formMapping || patch.form != formMapping {
		return patch
	}
	for _, pair := range patch.entries {
		base = base.with(overlay(base.at(pair.key), pair.value), pair.key)
	}
	return base
}

// compareVerdicts returns Roost's config for a patch, if it has one, and what talosctl and Roost say.
func compareVerdicts(t *testing.T, in Input, patch *value) (rendered *Rendered, theirs, ours error) {
	t.Helper()
	config := generate(in)
	if i := config.index(identify(patch)); i >= 0 {
		config[i] = overlay(config[i], patch)
	} else {
		config = append(config, patch)
	}
	rendered, ours = parseAndRender(in, string(documents{patch}.encode()))
	return rendered, newJudge(t).validate(config.encode()), ours
}

func TestVerdictsEqualTalosctl(t *testing.T) {
	base := input(t, 12)
	base.Secrets = realSecrets(t)
	var mutex sync.Mutex
	tally := map[string]int{}
	t.Cleanup(func() {
		for _, result := range slices.Sorted(maps.Keys(tally)) {
			t.Logf("%5d %s", tally[result], result)
		}
	})

	for i, sample := range validSamples(t, base.Secrets) {
		id := identify(sample)
		t.Run(fmt.Sprint(i, " ", id), func(t *testing.T) {
			t.Parallel()
			_, theirs, ours := compareVerdicts(t, base, sample)
			require.NoError(t, theirs)
			require.Equal(t, isProtected(mutant{document: sample}), ours != nil, "%v", ours)

			m := mutator{rand.New(rand.NewPCG(*mutantSeed, uint64(i))), t}
			rounds := *mutantCount
			if id.kind == "" { // its samples are the largest
				rounds *= 2
			}
			for _, mutant := range m.distinct(sample, rounds) {
				in := base
				in.ControlPlane = m.IntN(8) > 0
				result := judgeMutant(t, in, mutant)
				mutex.Lock()
				tally[result]++
				mutex.Unlock()
			}
		})
	}
}

// A mutant is one document, so conflicts between two are listed here.
func TestConflictsEqualTalosctl(t *testing.T) {
	secrets := realSecrets(t)
	const encrypted = "{provider: luks2, keys: [{nodeID: {}}]}"
	for _, lines := range []string{
		"ResolverConfig\n{machine: {network: {nameservers: [192.0.2.53]}}}",
		"ResolverConfig\n{machine: {network: {nameservers: [], disableSearchDomain: false}}}",
		"ResolverConfig\n{machine: {network: {searchDomains: []}}}",
		"TimeSyncConfig\n{machine: {time: {servers: [], disabled: false, bootTimeout: 0s}}}",
		"TimeSyncConfig\n{machine: {time: {bootTimeout: 1m}}}",
		"VolumeConfig name: STATE, encryption: " + encrypted + "\n{machine: {systemDiskEncryption: {state: " + encrypted + "}}}",
		"VolumeConfig name: STATE, encryption: {cipher: a}\n{machine: {systemDiskEncryption: {state: " + encrypted + "}}}",
		"Layer2VIPConfig name: 192.0.2.9, link: a\nHCloudVIPConfig name: 192.0.2.9, link: a, apiToken: b",
		"UserVolumeConfig name: a, volumeType: directory\nExistingVolumeConfig name: a, discovery: {volumeSelector: {match: 'true'}}",
		"UserVolumeConfig name: a, volumeType: directory\nRawVolumeConfig name: a, " + onAnyDisk + "1GB}",
	} {
		t.Run(lines, func(t *testing.T) {
			t.Parallel()
			in := input(t, 12, flow(lines))
			in.Secrets = secrets
			merged, err := mergeOnly(in)
			require.NoError(t, err)
			theirs := newJudge(t).validate(merged)
			_, ours := Render(in)
			assert.Equal(t, theirs == nil, ours == nil, "talosctl: %v\nRoost: %v", theirs, ours)
		})
	}
}

// judgeMutant fails the test unless the verdicts are equal or differ on purpose, and says which.
func judgeMutant(t *testing.T, in Input, m mutant) string {
	t.Helper()
	rendered, theirs, ours := compareVerdicts(t, in, m.document)
	switch {
	case theirs == nil && ours == nil:
		return "both accept"
	case theirs != nil && ours != nil:
		return "both refuse"
	}
	roost := refuses
	if ours == nil {
		roost = accepts
		// Whatever Roost forgives, it must have mended.
		assert.NoError(t, newJudge(t).validate(rendered.Data), "%s", documents{m.document}.encode())
	}
	for _, difference := range deliberateDifferences {
		if difference.roost == roost && difference.explains != nil && difference.explains(m) {
			return "differ: " + difference.name
		}
	}
	t.Errorf("at %s (control plane: %t)\n%stalosctl: %v\nRoost: %v", strings.Join(m.path, "."), in.ControlPlane, documents{m.document}.encode(), theirs, ours)
	return "differ by mistake"
}

// The functions below tell the mutants that a deliberate difference explains.

// wrote reports whether the mutation put in a scalar, at any depth, that passes a test.
func (m mutant) wrote(test func(path string, s *shape, v *value) bool) bool {
	var search func(path string, s *shape, v *value) bool
	search = func(path string, s *shape, v *value) bool {
		if s == nil || v == nil {
			return false
		}
		return test(path, s, v) ||
			slices.ContainsFunc(v.items, func(item *value) bool { return search(path, s.item(), item) }) ||
			slices.ContainsFunc(v.entries, func(e entry) bool { return search(path+"."+e.key, s.child(e.key), e.value) })
	}
	return search(describe(identify(m.document), m.path), m.shape, m.put)
}

func isOfType(s *shape, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return s.scalar == scalarTypes[name] })
}

func wroteAt(paths ...string) func(mutant) bool {
	return func(m mutant) bool {
		return m.wrote(func(path string, _ *shape, _ *value) bool { return slices.Contains(paths, path) })
	}
}

func isProtected(m mutant) bool {
	return len(checkProtectedNames(patchDocument{id: identify(m.document), body: m.document})) > 0
}

func isLooselyWritten(m mutant) bool {
	return m.wrote(func(_ string, s *shape, v *value) bool {
		return v.form == formText && isOfType(s, "bool", "int", "u8", "u16", "u32", "mode", "ports")
	})
}

func hasNull(m mutant) bool {
	return m.wrote(func(_ string, _ *shape, v *value) bool { return v.form == formNull })
}

func isCollectionForScalar(m mutant) bool {
	return m.wrote(func(_ string, s *shape, v *value) bool { return s.class == classScalar && v.form >= formList })
}

func isChoiceInCapitals(m mutant) bool {
	return m.wrote(func(_ string, s *shape, v *value) bool {
		return s.scalar != nil && !slices.Contains(s.scalar.words, v.text) && slices.Contains(s.scalar.words, strings.ToLower(v.text))
	})
}

// isMalformed is true of text that Talos keeps as a string, and reads only when it comes to use it.
func isMalformed(m mutant) bool {
	main := identify(m.document).kind == ""
	return m.wrote(func(_ string, s *shape, v *value) bool {
		readLate := isOfType(s, "url") || main && s.scalar != nil && (s.scalar.words != nil || isOfType(s, "ip", "prefix", "address", "subnet"))
		return readLate && s.scalar.read(&yaml.Node{Kind: yaml.ScalarNode, Value: v.text}) == nil
	})
}

func selectsAnyDisk(m mutant) bool {
	selector := m.document.at("machine", "install", "diskSelector")
	return selector != nil && *readDiskSelector(selector) == DiskSelector{}
}

func rebindsNoDevice(m mutant) bool {
	name := m.document.at("name")
	return isOfKind("PCIDriverRebindConfig")(m) && (name.blank() || name.form == formNull)
}

func isOfKind(kind string) func(mutant) bool {
	return func(m mutant) bool { return identify(m.document).kind == kind }
}

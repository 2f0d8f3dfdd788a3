package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roostmetal/roost/internal/model/version"
)

// language is the CEL that Talos offers at one place in a config. It only checks expressions
// and never runs one, so constants are declared as variables, and functions have no bodies.
type language struct {
	result  *cel.Type
	example string
	// variables lists name:type, and @ with a release where older ones lack it.
	variables string
	// functions is called when the first such expression is met.
	functions func() []cel.EnvOption
}

const byteUnitNames = "kB MB GB TB PB EB KiB MiB GiB TiB PiB EiB"

var (
	byteUnits     = declared("uint", byteUnitNames)
	cgroupClasses = declared("int", "Besteffort Burstable Guaranteed Podruntime System")

	diskLanguage = &language{
		result: cel.BoolType, example: `disk.transport == "nvme" && disk.size > 100u * GB`,
		variables: "disk:Disk system_disk:bool" + byteUnits,
		functions: func() []cel.EnvOption { return []cel.EnvOption{globFunction()} },
	}
	volumeLanguage = &language{
		result: cel.BoolType, example: `volume.partition_label == "data"`,
		variables: "volume:Volume disk:Disk" + byteUnits,
		functions: func() []cel.EnvOption { return nil },
	}
	linkLanguage = &language{
		result: cel.BoolType, example: `glob("00:1a:2b:*", mac(link.permanent_addr))`,
		variables: "link:Link",
		functions: func() []cel.EnvOption {
			return []cel.EnvOption{globFunction(), function("mac", cel.StringType, cel.BytesType)}
		},
	}
	oomTriggerLanguage = &language{
		result: cel.BoolType, example: `memory_full_avg10 > 12.0 && time_since_trigger > duration("500ms")`,
		variables: "time_since_trigger:duration" + pressureVariables() + byteUnits + cgroupClasses,
		functions: func() []cel.EnvOption {
			vector := cel.MapType(cel.DynType, cel.DoubleType)
			return []cel.EnvOption{cel.OptionalTypes(), function("multiply_qos_vectors", cel.DoubleType, vector, vector)}
		},
	}
	oomRankingLanguage = &language{
		result: cel.DoubleType, example: `double(memory_current.orValue(0u))`,
		variables: "path:string class:int" + declared("uint?", "memory_max memory_current memory_peak") + byteUnits + cgroupClasses,
		functions: func() []cel.EnvOption { return []cel.EnvOption{cel.OptionalTypes()} },
	}
)

// objectFields gives the fields of each object that an expression can read. An enumeration is an int.
var objectFields = map[string]string{
	"Disk": declared("string", "bus_path dev_path modalias model pretty_size serial sub_system transport uuid wwid") +
		declared("uint", "size io_size sector_size") + declared("bool", "cdrom readonly rotational") +
		" secondary_disks:[]string symlinks:[]string@10 firmware_version:string@14",
	"Volume": declared("string", "dev_path device_path label name parent parent_dev_path partition_label partition_type partition_uuid pretty_size type uuid") +
		declared("uint", "size block_size filesystem_block_size io_size partition_index probed_size sector_size") + " offset:uint@12",
	"Link": declared("string", "alias bus_path driver driver_version firmware_version kind pciid product product_id queue_disc slave_kind vendor vendor_id") +
		declared("bytes", "broadcast_addr hardware_addr permanent_addr") + declared("uint", "flags index link_index master_index mtu") +
		declared("int", "duplex operational_state port speed_megabits type") +
		" alt_names:[]string link_state:bool vlan:VLAN bridge_master:Bridge bond_master:Bond wireguard:Wireguard vrf_master:VRF@13 veth:Veth@14",
	"Bond": declared("int", "ad_select adlacp_active arp_all_targets arp_validate fail_over_mac hash_policy lacp_rate mode primary_reselect") +
		declared("uint", `ad_actor_sys_prio ad_user_port_key all_slaves_active arp_interval down_delay lp_interval mii_mon min_links missed_max
			num_peer_notif packets_per_slave peer_notify_delay primary_index resend_igmp tlb_dynamic_lb up_delay`) +
		" use_carrier:bool arpip_targets:[]dyn nsip6_targets:[]dyn",
	"Bridge":     "stp:STP vlan:BridgeVLAN",
	"BridgeVLAN": "filtering_enabled:bool",
	"STP":        "enabled:bool",
	"VLAN":       "vid:uint protocol:int",
	"VRF":        "table:int",
	"Veth":       "peer_name:string",
	"Wireguard":  "private_key:string public_key:string listen_port:int firewall_mark:int peers:[]dyn",
}

// declared gives several names one type.
func declared(typeName, names string) string {
	var b strings.Builder
	for name := range strings.FieldsSeq(names) {
		fmt.Fprintf(&b, " %s:%s", name, typeName)
	}
	return b.String()
}

// pressureVariables declares the memory pressure of the machine and of each class of cgroup.
// The names that start with d_ are rates of change.
func pressureVariables() string {
	const pressures = "some_avg10 some_avg60 some_avg300 some_total full_avg10 full_avg60 full_avg300 full_total"
	var b strings.Builder
	for name := range strings.FieldsSeq(pressures) {
		b.WriteString(declared("double", "memory_"+name+" d_memory_"+name))
	}
	for name := range strings.FieldsSeq(pressures + " current peak max") {
		b.WriteString(declared("byClass@12.2", "qos_memory_"+name+" d_qos_memory_"+name))
	}
	return b.String()
}

func function(name string, result *cel.Type, arguments ...*cel.Type) cel.EnvOption {
	return cel.Function(name, cel.Overload(name, arguments, result))
}

func globFunction() cel.EnvOption {
	return function("glob", cel.BoolType, cel.StringType, cel.StringType)
}

var plainCELTypes = map[string]*cel.Type{
	"bool": cel.BoolType, "bytes": cel.BytesType, "double": cel.DoubleType, "duration": cel.DurationType,
	"int": cel.IntType, "string": cel.StringType, "uint": cel.UintType, "uint?": cel.OptionalType(cel.UintType),
	"[]string": cel.ListType(cel.StringType), "[]dyn": cel.ListType(cel.DynType), "byClass": cel.MapType(cel.IntType, cel.DoubleType),
}

// typesOf reads a list of declarations, as one release of Talos has them.
func typesOf(declarations string, talos version.Version) map[string]*cel.Type {
	typed := map[string]*cel.Type{}
	for _, declaration := range knownTo(talos, strings.Fields(declarations)) {
		name, typeName, _ := strings.Cut(declaration, ":")
		if typed[name] = plainCELTypes[typeName]; typed[name] == nil {
			typed[name] = cel.ObjectType(typeName)
		}
	}
	return typed
}

// objectTypes tells CEL's checker the fields of objectFields.
type objectTypes struct {
	*types.Registry
	talos version.Version
}

func (o objectTypes) FindStructType(name string) (*types.Type, bool) {
	if _, ours := objectFields[name]; ours {
		return types.NewTypeTypeWithParam(cel.ObjectType(name)), true
	}
	return o.Registry.FindStructType(name)
}

func (o objectTypes) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	if found := typesOf(objectFields[name], o.talos)[field]; found != nil {
		return &types.FieldType{Type: found}, true
	}
	return o.Registry.FindStructFieldType(name, field)
}

// dialect is a language as one release of Talos speaks it.
type dialect struct {
	*language
	talos version.Version
}

func (d dialect) newEnvironment() (*cel.Env, error) {
	registry, err := types.NewRegistry()
	if err != nil {
		return nil, err
	}
	options := append([]cel.EnvOption{cel.CustomTypeProvider(objectTypes{registry, d.talos})}, d.functions()...)
	variables := typesOf(d.variables, d.talos)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		options = append(options, cel.Variable(name, variables[name]))
	}
	return cel.NewEnv(options...)
}

type phrase struct {
	dialect
	text string
}

// Every machine of a cluster has the same expressions, so each is compiled once.
var (
	environments = newCache[dialect, *cel.Env](64)
	verdicts     = newCache[phrase, error](256)
)

func newCache[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // fails only for a size below 1
	return cache
}

func (p phrase) compile() error {
	env, built := environments.Get(p.dialect)
	if !built {
		var err error
		if env, err = p.newEnvironment(); err != nil {
			return err
		}
		environments.Add(p.dialect, env)
	}
	checked, issues := env.Compile(p.text)
	if issues.Err() != nil {
		return fmt.Errorf("%.200s", issues.Errors()[0].Message)
	}
	if !checked.OutputType().IsExactType(p.result) {
		return fmt.Errorf("it gives %s, not %s", checked.OutputType(), p.result)
	}
	return nil
}

func (l *language) judge(s setting) {
	if !s.set() {
		return
	}
	p := phrase{dialect{l, s.draft.in.Talos}, s.text()}
	err, known := verdicts.Get(p)
	if !known {
		err = p.compile()
		verdicts.Add(p, err)
	}
	if err == nil {
		return
	}
	fault := "is not a valid expression"
	if s.value.secret == "" { // CEL's messages quote parts of the text
		fault += ": " + err.Error()
	}
	s.refuse(fault, "write it in CEL, such as "+l.example)
}

package config

import (
	"cmp"
	"net"
	"slices"
	"strings"
)

// validateInterfaces judges machine.network.interfaces, the form of links before Talos 1.12.
func (d *draft) validateInterfaces() {
	devices := d.setting("machine.network.interfaces").items()
	masterOf := map[string]string{}
	for _, device := range devices {
		bond, bridge, name := device.at("bond"), device.at("bridge"), device.at("interface").text()
		device.refuseIf(bond.present() && bridge.present(), "has an item that is both a bond and a bridge", "make them two interfaces")
		bond.refuseIf(bond.at("interfaces").set() && bond.at("deviceSelectors").set(), "has both interfaces and deviceSelectors", "keep one")
		for _, member := range slices.Concat(bond.at("interfaces").items(), bridge.at("interfaces").items()) {
			master, taken := masterOf[member.text()]
			member.refuseIf(taken && master != name, "names a member of another bond or bridge", "keep it in one of them")
			masterOf[member.text()] = name
		}
	}
	for _, device := range devices {
		if device.at("ignore").isTrue() {
			continue
		}
		_, isMember := masterOf[device.at("interface").text()]
		addressed := count(setting.set, device.at("addresses"), device.at("cidr"), device.at("dhcp")) > 0 || device.at("vip").present()
		if isMember && addressed {
			d.refuse(device.origin, "a member of a bond or bridge cannot have addresses or DHCP", "move them to the bond or bridge")
		}
		validateDevice(device)
	}
}

func validateDevice(device setting) {
	selector := device.at("deviceSelector")
	if device.at("interface").set() == selector.present() {
		device.draft.refuse(device.origin, "an item of machine.network.interfaces needs exactly one of interface and deviceSelector", "keep or add one")
	}
	selects := slices.ContainsFunc(selector.keys(), func(key string) bool { return selector.key(key).text() != "" })
	selector.refuseIf(selector.present() && !selects, "is empty", "select by hardwareAddr, driver, busPath or physical")

	for _, holder := range append(device.at("vlans").items(), device) {
		holder.refuseIf(holder.at("cidr").set() && holder.at("addresses").set(), "has an item with both cidr and addresses", "move cidr into addresses")
		holder.at("cidr").refuseZone()
		for _, address := range holder.at("addresses").items() {
			address.require()
			address.refuseZone()
		}
	}
	for _, route := range device.at("routes").items() {
		route.refuseIf(!route.at("network").set() && !route.at("gateway").set(), "has a route to nowhere", "add network, gateway or both")
		route.at("gateway").refuseZone()
		route.at("source").refuseZone()
	}
	if vip := device.at("vip"); vip.present() && vip.at("ip").require() {
		vip.at("ip").refuseZone()
	}
	validateDeviceBond(device.at("bond"))
	validateDeviceWireguard(device.at("wireguard"))
}

// refuseZone refuses an address such as fe80::1%eth0, which only the newer documents take.
func (s setting) refuseZone() {
	s.refuseIf(strings.Contains(s.text(), "%"), "names a link after %", "write the address alone")
}

// bondOptionModes lists the options that only some modes have. Each is free up to a value.
var bondOptionModes = []struct {
	option string
	free   int64
	modes  string
}{
	{"lacpRate", 0, "802.3ad"},
	{"adActorSysPrio", 0, "802.3ad"},
	{"adUserPortKey", 0, "802.3ad"},
	{"arpValidate", 0, "balance-rr active-backup balance-xor broadcast"},
	{"arpInterval", 0, "balance-rr active-backup balance-xor broadcast"},
	{"primary", 0, "active-backup balance-tlb balance-alb"},
	{"tlbDynamicLb", 0, "balance-tlb balance-alb"},
	{"packetsPerSlave", 1, "balance-rr"},
}

func validateDeviceBond(bond setting) {
	if !bond.present() {
		return
	}
	bond.at("xmitHashPolicy").mustBeOneOf("layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4")
	bond.at("lacpRate").mustBeOneOf("slow", "fast")
	bond.at("arpValidate").mustBeOneOf("none", "active", "backup", "all", "filter", "filter-active", "filter-backup")
	bond.at("arpAllTargets").mustBeOneOf("any", "all")
	bond.at("primaryReselect").mustBeOneOf("always", "better", "failure")
	bond.at("failOverMac").mustBeOneOf("none", "active", "follow")
	bond.at("adSelect").mustBeOneOf("stable", "bandwidth", "count")

	for _, option := range []setting{bond.at("arpIPTarget"), bond.at("adActorSystem")} {
		option.refuseIf(option.set(), "is not supported by Talos", "remove it")
	}
	interval := bond.at("miimon").number()
	for _, delay := range []setting{bond.at("updelay"), bond.at("downdelay")} {
		multiple := interval != 0 && delay.number()%interval == 0
		delay.refuseIf(delay.set() && !multiple, "must be a multiple of miimon", "set miimon, such as 100, and make it one")
	}
	mode := cmp.Or(bond.at("mode").text(), "balance-rr")
	for _, rule := range bondOptionModes {
		option, modes := bond.at(rule.option), strings.Fields(rule.modes)
		aboveFree := rule.free == 0 || option.number() > rule.free
		used := option.set() && aboveFree
		option.refuseIf(used && !slices.Contains(modes, mode), "does not go with the bond's mode", "remove it, or set mode to "+strings.Join(modes, " or "))
	}
}

func validateDeviceWireguard(wireguard setting) {
	if !wireguard.present() {
		return
	}
	keys := []setting{wireguard.at("privateKey")}
	for _, peer := range wireguard.at("peers").items() {
		keys = append(keys, peer.at("publicKey"))
		peer.at("endpoint").mustBe("a host and a port", "write it as 192.0.2.1:51820", func(endpoint string) bool {
			_, _, err := net.SplitHostPort(endpoint)
			return err == nil
		})
		for _, network := range peer.at("allowedIPs").items() {
			network.require()
		}
	}
	for _, key := range keys {
		if key.require() {
			wireguardKey.judge(key)
		}
	}
}

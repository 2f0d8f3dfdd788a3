package proxy

// Access is how much a caller may do with a machine. Each level includes those before it.
type Access uint8

// The levels of Access.
const (
	NoAccess Access = iota
	Read
	Operate
	Administer
)

// String names the role that has this access.
func (a Access) String() string {
	switch a {
	case Read:
		return "Reader"
	case Operate:
		return "Operator"
	case Administer:
		return "Admin"
	default:
		return "None"
	}
}

// AccessFor returns what a Talos method needs, and false for one that is not known and so
// never forwarded. A method that is refused to everyone needs Administer.
func AccessFor(fullMethod string) (Access, bool) {
	m, known := methods[fullMethod]
	return m.needs, known
}

// replyShape says where a method's replies have room for the name of their machine.
type replyShape uint8

const (
	envelope   replyShape = iota // one reply: a list of messages that start with Metadata
	messages                     // a stream of messages that start with Metadata
	textChunks                   // a stream of common.Data, cut anywhere
	records                      // a stream of common.Data, each complete
	bare                         // no room, so one machine at a time
)

// method is the policy for one RPC. None that is forwarded takes a stream of requests.
type method struct {
	needs   Access
	replies replyShape
	// asAdmin forwards the call as os:admin, because Talos has no lesser role for it.
	asAdmin bool
	// inspect, if set, may refuse a call for what it asks.
	inspect func(request []byte) error
	// refusal, if set, tells everyone why the method is refused and what to do instead.
	refusal string
}

func refused(why string) method {
	return method{needs: Administer, refusal: why}
}

const (
	machineService = "/machine.MachineService/"
	imageService   = "/machine.ImageService/"
	stateService   = "/cosi.resource.State/"

	managesConfig   = "Roost manages machine configuration; change the template or a ConfigPatch and run `roost cluster template sync`"
	managesVersion  = "Roost installs and upgrades Talos; set the version in the template and run `roost cluster template sync`"
	managesMembers  = "Roost manages cluster and etcd membership; remove the machine from the template and run `roost cluster template sync`"
	managesEtcd     = "Roost starts a cluster's etcd itself, exactly once; follow it with `roost cluster status`"
	revealsSecrets  = "it can reveal cluster secrets; an Admin can read a machine's with `roost machine config ID --show-secrets`"
	opensTheMachine = "it runs foreign code with full access to the machine; add an extension or a static pod to the template, and run `roost cluster template sync`"
)

// methods holds every RPC that the API of Talos 1.9 to 1.14 serves. A machine in maintenance
// mode treats whatever Roost forwards as coming from an admin, so this is the only guard.
var methods = map[string]method{
	"/cluster.ClusterService/HealthCheck":                   {needs: Read, replies: messages},
	"/inspect.InspectService/ControllerRuntimeDependencies": {needs: Read},
	"/storage.StorageService/Disks":                         {needs: Read},
	"/time.TimeService/Time":                                {needs: Read},
	"/time.TimeService/TimeCheck":                           {needs: Read},

	machineService + "CPUFreqStats":       {needs: Read},
	machineService + "CPUInfo":            {needs: Read},
	machineService + "Containers":         {needs: Read},
	machineService + "DiskStats":          {needs: Read},
	machineService + "DiskUsage":          {needs: Read, replies: messages},
	machineService + "Dmesg":              {needs: Read, replies: records},
	machineService + "EtcdAlarmList":      {needs: Read},
	machineService + "EtcdMemberList":     {needs: Read},
	machineService + "EtcdStatus":         {needs: Read},
	machineService + "Events":             {needs: Read, replies: messages},
	machineService + "Hostname":           {needs: Read},
	machineService + "ImageList":          {needs: Read, replies: messages},
	machineService + "List":               {needs: Read, replies: messages},
	machineService + "LoadAvg":            {needs: Read},
	machineService + "Logs":               {needs: Read, replies: textChunks},
	machineService + "LogsContainers":     {needs: Read},
	machineService + "Memory":             {needs: Read},
	machineService + "Mounts":             {needs: Read},
	machineService + "Netstat":            {needs: Read},
	machineService + "NetworkDeviceStats": {needs: Read},
	machineService + "Processes":          {needs: Read},
	machineService + "ServiceList":        {needs: Read},
	machineService + "Stats":              {needs: Read},
	machineService + "SystemStat":         {needs: Read},
	machineService + "Version":            {needs: Read},
	imageService + "List":                 {needs: Read, replies: bare},
	imageService + "Verify":               {needs: Read, replies: bare},

	// Sensitive resource types are refused; see inspect.go.
	stateService + "Get":   {needs: Read, replies: bare},
	stateService + "List":  {needs: Read, replies: bare},
	stateService + "Watch": {needs: Read, replies: bare},

	machineService + "EtcdAlarmDisarm": {needs: Operate},
	machineService + "EtcdDefragment":  {needs: Operate},
	machineService + "ImagePull":       {needs: Operate},
	machineService + "Reboot":          {needs: Operate},
	machineService + "Restart":         {needs: Operate},
	machineService + "ServiceRestart":  {needs: Operate},
	machineService + "ServiceStart":    {needs: Operate},
	machineService + "ServiceStop":     {needs: Operate},
	machineService + "Shutdown":        {needs: Operate},
	imageService + "Pull":              {needs: Operate, replies: bare},

	// Traffic holds secrets in forms that masking does not recognise.
	machineService + "PacketCapture": {needs: Administer, replies: textChunks},

	// Upkeep that reveals nothing and changes nothing that Roost manages.
	machineService + "EtcdForfeitLeadership": {needs: Operate, asAdmin: true},
	machineService + "MetaDelete":            {needs: Operate, asAdmin: true, inspect: onlyUserMetaKeys},
	machineService + "MetaWrite":             {needs: Operate, asAdmin: true, inspect: onlyUserMetaKeys},
	machineService + "Read":                  {needs: Operate, asAdmin: true, inspect: onlyBootID, replies: textChunks},
	imageService + "Remove":                  {needs: Operate, asAdmin: true, replies: bare},

	// Destructive, but Roost has no command for them, and Talos protects what is in use.
	machineService + "EtcdDowngradeCancel":     {needs: Administer, asAdmin: true},
	machineService + "EtcdDowngradeEnable":     {needs: Administer, asAdmin: true},
	machineService + "EtcdDowngradeValidate":   {needs: Administer, asAdmin: true},
	"/storage.StorageService/BlockDeviceWipe":  {needs: Administer, asAdmin: true},
	"/machine.LVMService/LogicalVolumeRemove":  {needs: Administer, asAdmin: true, replies: bare},
	"/machine.LVMService/PhysicalVolumeRemove": {needs: Administer, asAdmin: true, replies: bare},
	"/machine.LVMService/VolumeGroupRemove":    {needs: Administer, asAdmin: true, replies: bare},
	"/machine.MDService/Destroy":               {needs: Administer, asAdmin: true, replies: bare},

	machineService + "ApplyConfiguration":          refused(managesConfig),
	machineService + "GenerateConfiguration":       refused(managesConfig),
	stateService + "Create":                        refused(managesConfig),
	stateService + "Destroy":                       refused(managesConfig),
	stateService + "Teardown":                      refused(managesConfig),
	stateService + "TeardownAndDestroy":            refused(managesConfig),
	stateService + "Update":                        refused(managesConfig),
	machineService + "Rollback":                    refused(managesVersion),
	machineService + "Upgrade":                     refused(managesVersion),
	"/machine.LifecycleService/Install":            refused(managesVersion),
	"/machine.LifecycleService/Upgrade":            refused(managesVersion),
	machineService + "EtcdLeaveCluster":            refused(managesMembers),
	machineService + "EtcdRemoveMemberByID":        refused(managesMembers),
	machineService + "Reset":                       refused(managesMembers),
	machineService + "Bootstrap":                   refused(managesEtcd),
	machineService + "EtcdRecover":                 refused(managesEtcd),
	machineService + "Copy":                        refused(revealsSecrets),
	machineService + "EtcdSnapshot":                refused(revealsSecrets),
	machineService + "GenerateClientConfiguration": refused("it makes credentials that bypass Roost; run `roost talosconfig`"),
	machineService + "Kubeconfig":                  refused("it makes credentials that bypass Roost; use `roost kubeconfig -c CLUSTER`"),
	imageService + "Import":                        refused(opensTheMachine),
	"/machine.DebugService/ContainerRun":           refused(opensTheMachine),
}

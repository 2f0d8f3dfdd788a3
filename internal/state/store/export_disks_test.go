package store

// MarkInstalledDisks is the step of format 2 that concerns disks.
var MarkInstalledDisks = markInstalledDisks

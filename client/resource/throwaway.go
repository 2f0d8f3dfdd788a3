package resource

// AnnotationThrowaway marks a cluster whose etcd snapshots are deleted with it. Only a new cluster
// can be given it.
const AnnotationThrowaway = RoostPrefix + "throwaway"

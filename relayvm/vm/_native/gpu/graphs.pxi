# Starts a batch of kernels: one by one, or as a CUDA graph if the same batch has come before.
#
# A graph is known by its sites, the instructions that launched its kernels. Layers that share their
# kernels so keep their own weights, and sizes that grow with each token need no new graph. It is
# built node by node, since capturing the stream would take in the work of other threads.
#
# What calls the driver here needs the GPU's context to be current.

cdef enum:
    MAX_PARAMETERS = 512  # Words, in the 4 KB that a kernel's parameters may take.
    MIN_GRAPH_KERNELS = 4
    MAX_GRAPHS = 256


cdef struct Launch:  # Its parameters follow it.
    void* function
    int64_t blocks
    int64_t shared_bytes
    int64_t parameter_count


cdef struct Batch:
    int64_t count
    int64_t size  # Of the launches, in bytes.
    int64_t** sites
    Launch* launches


cdef struct KernelNode:  # CUDA_KERNEL_NODE_PARAMS_v2, from cuda.h.
    void* function
    uint32_t blocks[3]
    uint32_t threads[3]
    uint32_t shared_bytes
    void** parameters
    void* unused[3]


cdef struct Graph:  # Its arrays follow it.
    Graph* older
    Batch batch  # What the instance would launch now.
    void** nodes
    void* definition  # Updates name its nodes, so it must last.
    void* instance  # NULL while the batch has come only once.


cdef struct GraphCache:
    bint is_on
    int64_t lock
    Graph* newest


cdef GraphDriver graph_driver  # generate.py lists these too.


cdef inline int64_t launch_bytes(int64_t parameters) noexcept nogil:
    return sizeof(Launch) + parameters * sizeof(int64_t)


cdef inline int64_t* parameters_of(Launch* launch) noexcept nogil:
    return <int64_t*>(launch + 1)


cdef inline Launch* launch_after(Launch* launch) noexcept nogil:
    return <Launch*>(parameters_of(launch) + launch.parameter_count)


cdef void describe_launch(Launch* launch, KernelNode* node, void** parameters) noexcept nogil:
    memset(node, 0, sizeof(KernelNode))
    node.function, node.shared_bytes = launch.function, launch.shared_bytes
    node.blocks[0], node.threads[0] = launch.blocks, THREADS_PER_BLOCK
    node.blocks[1] = node.blocks[2] = node.threads[1] = node.threads[2] = 1
    node.parameters = parameters
    for index in range(launch.parameter_count):
        parameters[index] = parameters_of(launch) + index


cdef bint use_graphs(GraphCache* cache, RelayvmError* error) noexcept nogil:
    lock(&nvidia.lock)
    nvidia.has_graphs = nvidia.has_graphs or fill_graph_driver(&graph_driver, nvidia.library)
    cache.is_on = nvidia.has_graphs
    unlock(&nvidia.lock)
    return cache.is_on or report(error, RELAYVM_EXECUTION_ERROR, "the driver has no CUDA graphs")


cdef int launch_batch(GraphCache* cache, Batch* batch, void* stream) noexcept nogil:
    if batch.count < MIN_GRAPH_KERNELS:
        return launch_each(batch, stream)
    graph = take_graph(cache, batch)
    if graph == NULL:
        keep_graph(cache, new_graph(batch))
        return launch_each(batch, stream)
    status = build_graph(graph, batch) if graph.instance == NULL else update_graph(graph, batch)
    status = status or graph_driver.cuGraphLaunch(graph.instance, stream)
    if status:
        destroy_graphs(graph)
    else:
        memcpy(graph.batch.launches, batch.launches, batch.size)
        keep_graph(cache, graph)
    return status


cdef int launch_each(Batch* batch, void* stream) noexcept nogil:
    cdef KernelNode node
    cdef void* parameters[MAX_PARAMETERS]
    launch = batch.launches
    for _ in range(batch.count):
        describe_launch(launch, &node, parameters)
        status = driver.cuLaunchKernel(
            node.function, node.blocks[0], 1, 1, node.threads[0], 1, 1, node.shared_bytes, stream,
            node.parameters, NULL
        )
        if status:
            return status
        launch = launch_after(launch)
    return CUDA_SUCCESS


# One graph


cdef Graph* new_graph(Batch* batch) noexcept nogil:
    """NULL if memory runs out, and the batch then counts as new the next time too."""
    array_bytes = batch.count * sizeof(void*)
    graph = <Graph*>allocate_zeros(1, sizeof(Graph) + 2 * array_bytes + batch.size)
    if graph != NULL:
        graph.nodes = <void**>(graph + 1)
        sites = <int64_t**>memcpy(graph.nodes + batch.count, batch.sites, array_bytes)
        graph.batch = Batch(batch.count, batch.size, sites, <Launch*>(sites + batch.count))
    return graph


cdef int build_graph(Graph* graph, Batch* batch) noexcept nogil:
    """A chain, as kernels reuse the slots of those before them."""
    cdef KernelNode node
    cdef void* parameters[MAX_PARAMETERS]
    cdef void* made = NULL
    status = graph_driver.cuGraphCreate(&made, 0)
    if status:
        return status
    graph.definition, launch = made, batch.launches
    for index in range(batch.count):
        describe_launch(launch, &node, parameters)
        before = graph.nodes + index - 1 if index else NULL
        status = graph_driver.cuGraphAddKernelNode(
            graph.nodes + index, graph.definition, before, before != NULL, &node
        )
        if status:
            return status
        launch = launch_after(launch)
    status = graph_driver.cuGraphInstantiateWithFlags(&made, graph.definition, 0)
    graph.instance = made if status == CUDA_SUCCESS else NULL
    return status


cdef int update_graph(Graph* graph, Batch* batch) noexcept nogil:
    """This does not affect the launches of it that are already in the stream."""
    cdef KernelNode node
    cdef void* parameters[MAX_PARAMETERS]
    launch, earlier = batch.launches, graph.batch.launches
    for index in range(batch.count):
        if memcmp(launch, earlier, launch_bytes(launch.parameter_count)) != 0:
            describe_launch(launch, &node, parameters)
            status = graph_driver.cuGraphExecKernelNodeSetParams(
                graph.instance, graph.nodes[index], &node
            )
            if status:
                return status
        launch, earlier = launch_after(launch), launch_after(earlier)
    return CUDA_SUCCESS


cdef void destroy_graphs(Graph* graph) noexcept nogil:
    """And all older ones. The driver lets a graph that is running finish."""
    while graph != NULL:
        if graph.instance != NULL:
            graph_driver.cuGraphExecDestroy(graph.instance)
        if graph.definition != NULL:
            graph_driver.cuGraphDestroy(graph.definition)
        older = graph.older
        free(graph)
        graph = older


# The cache. Only one thread may touch a graph at a time, so a graph leaves it while in use.


cdef Graph* take_graph(GraphCache* cache, Batch* batch) noexcept nogil:
    lock(&cache.lock)
    link = &cache.newest
    while link[0] != NULL and not has_same_sites(&link[0].batch, batch):
        link = &link[0].older
    graph = link[0]
    if graph != NULL:
        link[0] = graph.older
        graph.older = NULL
    unlock(&cache.lock)
    return graph


cdef inline bint has_same_sites(Batch* a, Batch* b) noexcept nogil:
    return a.count == b.count and memcmp(a.sites, b.sites, a.count * sizeof(void*)) == 0


cdef void keep_graph(GraphCache* cache, Graph* graph) noexcept nogil:
    if graph != NULL:
        lock(&cache.lock)
        graph.older = cache.newest
        cache.newest = graph
        unlock(&cache.lock)
        shrink_graph_cache(cache, MAX_GRAPHS)


cdef void shrink_graph_cache(GraphCache* cache, int64_t kept) noexcept nogil:
    """Destroys those that have gone unused the longest."""
    lock(&cache.lock)
    link = &cache.newest
    while kept and link[0] != NULL:
        link = &link[0].older
        kept -= 1
    surplus = link[0]
    link[0] = NULL
    unlock(&cache.lock)
    destroy_graphs(surplus)

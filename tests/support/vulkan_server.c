/* A server that waits, submits a compute shader to Vulkan, and then sends one token.
 *
 * timing.txt in its working folder holds the wait in milliseconds and the work groups of the shader.
 * It prints how long each request really waited. shader.h is made by `glslc -mfmt=c`.
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name
#define CHECK(call) \
    if (call) exit(printf("error: %s failed\n", #call))

static const uint32_t SHADER[] =
#include "shader.h"
    ;

static VkQueue queue;
static VkCommandBuffer commands;

static VkDevice open_device(void) {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    uint32_t one = 1;
    float priority = 1;
    CHECK(vkCreateInstance(&(VkInstanceCreateInfo){TYPE(INSTANCE_CREATE_INFO)}, NULL, &instance));
    CHECK(vkEnumeratePhysicalDevices(instance, &one, &physical) < 0 || !one);
    VkDeviceQueueCreateInfo queues = {
        TYPE(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1, .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {
        TYPE(DEVICE_CREATE_INFO), .queueCreateInfoCount = 1, .pQueueCreateInfos = &queues};
    CHECK(vkCreateDevice(physical, &info, NULL, &device));
    vkGetDeviceQueue(device, 0, 0, &queue);
    return device;
}

static VkDescriptorSet bind_output(VkDevice device, VkDescriptorSetLayout *layout) {
    VkDescriptorType storage = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkDescriptorPool pool;
    VkDescriptorSet set;
    VkBufferCreateInfo buffer_info = {
        TYPE(BUFFER_CREATE_INFO), .size = 4096, .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    CHECK(vkCreateBuffer(device, &buffer_info, NULL, &buffer));
    VkMemoryAllocateInfo memory_info = {TYPE(MEMORY_ALLOCATE_INFO), .allocationSize = 4096};
    CHECK(vkAllocateMemory(device, &memory_info, NULL, &memory));
    CHECK(vkBindBufferMemory(device, buffer, memory, 0));
    VkDescriptorSetLayoutBinding binding = {0, storage, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    VkDescriptorSetLayoutCreateInfo layout_info = {
        TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), .bindingCount = 1, .pBindings = &binding};
    CHECK(vkCreateDescriptorSetLayout(device, &layout_info, NULL, layout));
    VkDescriptorPoolCreateInfo pool_info = {TYPE(DESCRIPTOR_POOL_CREATE_INFO), .maxSets = 1,
                                            .poolSizeCount = 1,
                                            .pPoolSizes = &(VkDescriptorPoolSize){storage, 1}};
    CHECK(vkCreateDescriptorPool(device, &pool_info, NULL, &pool));
    VkDescriptorSetAllocateInfo set_info = {TYPE(DESCRIPTOR_SET_ALLOCATE_INFO),
                                            .descriptorPool = pool, .descriptorSetCount = 1,
                                            .pSetLayouts = layout};
    CHECK(vkAllocateDescriptorSets(device, &set_info, &set));
    VkWriteDescriptorSet write = {TYPE(WRITE_DESCRIPTOR_SET), .dstSet = set, .descriptorCount = 1,
                                  .descriptorType = storage,
                                  .pBufferInfo = &(VkDescriptorBufferInfo){buffer, 0, 4096}};
    vkUpdateDescriptorSets(device, 1, &write, 0, NULL);
    return set;
}

static void record(VkDevice device, uint32_t groups) {
    VkDescriptorSetLayout set_layout;
    VkDescriptorSet set = bind_output(device, &set_layout);
    VkShaderModule module;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkCommandPool pool;
    VkShaderModuleCreateInfo code = {
        TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = sizeof SHADER, .pCode = SHADER};
    CHECK(vkCreateShaderModule(device, &code, NULL, &module));
    VkPipelineLayoutCreateInfo layout_info = {
        TYPE(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = 1, .pSetLayouts = &set_layout};
    CHECK(vkCreatePipelineLayout(device, &layout_info, NULL, &layout));
    VkComputePipelineCreateInfo pipeline_info = {
        TYPE(COMPUTE_PIPELINE_CREATE_INFO), .layout = layout,
        .stage = {TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module, .pName = "main"}};
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &pipeline_info, NULL, &pipeline));
    VkCommandPoolCreateInfo pool_info = {TYPE(COMMAND_POOL_CREATE_INFO)};
    CHECK(vkCreateCommandPool(device, &pool_info, NULL, &pool));
    VkCommandBufferAllocateInfo buffer_info = {
        TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = pool, .commandBufferCount = 1};
    CHECK(vkAllocateCommandBuffers(device, &buffer_info, &commands));
    VkCommandBufferBeginInfo begin = {TYPE(COMMAND_BUFFER_BEGIN_INFO)};
    CHECK(vkBeginCommandBuffer(commands, &begin));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, NULL);
    vkCmdDispatch(commands, groups, 1, 1);
    CHECK(vkEndCommandBuffer(commands));
}

static void work(void) {
    VkSubmitInfo info = {TYPE(SUBMIT_INFO), .commandBufferCount = 1, .pCommandBuffers = &commands};
    CHECK(vkQueueSubmit(queue, 1, &info, VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(queue));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e3 * time.tv_sec + time.tv_nsec / 1e6;
}

static void answer(int connection, int wait) {
    char request[4096] = "";
    if (read(connection, request, sizeof request - 1) <= 0) {
        return;
    }
    double arrived = now();
    const char *reply = "{\"done\": true, \"models\": []}";
    if (strstr(request, "question")) {
        CHECK(vkQueueSubmit(queue, 0, NULL, VK_NULL_HANDLE)); /* This is no work. */
        usleep(1000 * wait);
        double waited = now() - arrived;
        work();
        printf("waited %f ms\n", waited);
        fflush(stdout);
        reply = "{\"response\": \"word\", \"done\": true, \"eval_count\": 1}";
    }
    dprintf(connection, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\n\r\n%s", strlen(reply), reply);
}

int main(int count, char **arguments) {
    int wait, groups;
    FILE *timing = fopen("timing.txt", "r");
    CHECK(count < 2 || !timing || fscanf(timing, "%d %d", &wait, &groups) != 2);
    record(open_device(), groups);
    work(); /* A driver may compile the shader only now. */
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, htons(atoi(arguments[1])), {htonl(INADDR_LOOPBACK)}};
    CHECK(bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8));
    for (;;) {
        int connection = accept(listener, NULL, NULL);
        answer(connection, wait);
        close(connection);
    }
}

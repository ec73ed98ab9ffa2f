//! A small file in each format that is read.

use std::fs;
use std::io::Write;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::GzEncoder;
use latchprof_formats::{Format, export, open};
use tempfile::TempDir;

pub struct Sample {
    pub name: &'static str,
    pub bytes: Vec<u8>,
    /// In all tables together.
    pub rows: usize,
}

const NAMES: [&str; 3] = ["fill", "gemm<1, 2>(int, 3,4)", "réduce"];

/// `template` filled in `count` times.
fn repeated(template: &str, separator: &str, count: usize) -> String {
    let row = |n: usize| {
        let start = 1_550_151_853_029_637 + n * 10_007;
        (template.replace("NAME", NAMES[n % 3]).replace("ID", &(n + 1).to_string()))
            .replace("START", &start.to_string())
            .replace("END", &(start + 1234 + n).to_string())
    };
    (0..count).map(row).collect::<Vec<_>>().join(separator)
}

fn csv(header: &str, row: &str, count: usize) -> String {
    format!(
        "{header},Start_Timestamp,End_Timestamp\n{}\n",
        repeated(&format!("{row},START,END"), "\n", count)
    )
}

fn kernels(count: usize) -> String {
    let rows = repeated("\"Agent 2\",ID,\"NAME\",START,END,1024,16ID\n", "", count);
    format!(
        "Agent_Id,Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp,Grid_Size_X,Grid_Size_Z\n{rows}"
    )
}

fn rocprofv3_json() -> String {
    let record = r#""thread_id":77,"correlation_id":{"internal":ID},"start_timestamp":START,"end_timestamp":END"#;
    let list = |more: &str| repeated(&format!("{{{record},{more}}}"), ",", 3);
    format!(
        r#"{{"rocprofiler-sdk-tool":[{{"metadata":{{"pid":77,"init_time":5,"fini_time":9}},
        "agents":[{{"id":{{"handle":90}},"type":2,"logical_node_id":2}}],
        "counters":[{{"id":{{"handle":1}},"name":"SQ_WAVES"}}],
        "strings":{{"buffer_records":[{{"operations":["hipFree","HOST_TO_DEVICE"]}}],"marker_api":[{}]}},
        "kernel_symbols":[{}],
        "buffer_records":{{"kernel_dispatch":[{}],"hip_api":[{}],"marker_api":[{}],"memory_copy":[{}]}},
        "callback_records":{{"counter_collection":[{{"dispatch_data":{{"dispatch_info":{{"kernel_id":1}}}},
        "records":[{{"counter_id":{{"handle":1}},"value":12.5}}]}}]}}}}]}}"#,
        repeated(r#"{"key":ID,"value":"NAME"}"#, ",", 3),
        repeated(r#"{"kernel_id":ID,"kernel_name":"NAME"}"#, ",", 3),
        list(r#""dispatch_info":{"agent_id":{"handle":90},"kernel_id":ID,"grid_size":{"x":640}}"#),
        list(r#""kind":0,"operation":0"#),
        list(r#""kind":0"#),
        list(r#""kind":0,"operation":1,"dst_agent_id":{"handle":90},"bytes":4096"#),
    )
}

fn chrome(event: &str) -> String {
    format!("{{\"traceEvents\":[{}]}}", repeated(event, ",\n", 3))
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub static TEXTS: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let counters = csv(
        "Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value",
        "ID,\"NAME\",\"SQ_WAVES\",64.500000",
        3,
    );
    let untimed = repeated("ID,\"NAME\",\"SQ_WAVES\",ID.25000000e-03\n", "", 3);
    let statistics = repeated("\"NAME\",2ID,9000,100,800,12ID.345678\n", "", 3);
    let v1 = repeated("ID,\"NAME\",8,\"0x7f\",51ID,START,END,1234\n", "", 3);
    let v1_untimed = repeated("ID,\"NAME\",8,\"0x7f\",51ID\n", "", 3);
    let pytorch = r#"{"ph":"X","cat":"cuda_runtime","name":"hipFree","tid":7,"ts":ID0.125,"dur":1.5,"args":{"correlation":ID}},
        {"ph":"X","cat":"kernel","name":"NAME","pid":0,"tid":7,"ts":ID2.5,"dur":25,"args":{"correlation":ID,"grid":[2,1,1],"block":[64,1,1]}}"#;
    let v1_json = r#"{"ph":"X","name":"NAME","pid":"8","args":{"BeginNs":"START","EndNs":"END","dev-id":"2"}}"#;
    let jax = r#"{"ph":"M","pid":1,"name":"process_name","args":{"name":"/device:GPU:0"}},
        {"ph":"M","pid":1,"tid":5,"name":"thread_name","args":{"name":"Stream #5(Compute)"}},
        {"ph":"X","pid":1,"tid":5,"name":"NAME","ts":ID0.5,"dur":2,"args":{"kernel_details":"regs:8 grid:2,1,1 block:64,1,1"}},
        {"ph":"X","pid":1,"tid":5,"name":"MemcpyH2D","ts":ID5,"dur":2,"args":{"memcpy_details":"size:4096"}}"#;
    let papi_7 = format!(
        r#"{{"papi_version":"7.2.0.0","threads":{{"0":{{"regions":{{{},
        "4":{{"name":"read","real_time_nsec":{{"region_value":"99","read_1":"55"}}}}}}}}}}}}"#,
        repeated(
            r#""ID":{"name":"NAME","parent_region_id":"-1","real_time_nsec":"12ID","cycles":"34ID"}"#,
            ",",
            3
        ),
    );
    let papi_6 = format!(
        r#"{{"cpu in mhz":"2000","threads":[{{"id":"77","regions":[{}]}}]}}"#,
        repeated(
            r#"{"NAME":{"region_count":"ID","cycles":{"total":"900ID","read_1":"50"}}}"#,
            ",",
            3
        ),
    );
    let samples: [(_, Vec<u8>, _); _] = [
        ("kernels", kernels(4).into(), 4),
        ("gzip", gzipped(&kernels(9)), 9),
        ("unescaped", kernels(3).replace("fill", "a\",1\n\"b").into(), 3),
        ("calls", csv("Domain,Function,Thread_Id", "\"HIP\",\"NAME\",77", 3).into(), 3),
        ("markers", csv("Domain,Function,Thread_Id", "\"MARKER\",\"NAME\",77", 3).into(), 3),
        ("copies", csv("Direction,Destination_Agent_Id", "\"HOST_TO_DEVICE\",2", 3).into(), 3),
        (
            "allocations",
            csv("Operation,Agent_Id,Allocation_Size,Address", "\"Free\",2,64,0xID0", 3).into(),
            3,
        ),
        ("counters", counters.into(), 6),
        (
            "untimed",
            format!("Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value\n{untimed}").into(),
            6,
        ),
        (
            "statistics",
            format!("Name,Calls,TotalDurationNs,MinNs,MaxNs,StdDev\n{statistics}").into(),
            3,
        ),
        (
            "v1",
            format!("Index,KernelName,gpu-id,obj,WAVES,BeginNs,EndNs,DurationNs\n{v1}").into(),
            6,
        ),
        ("v1 untimed", format!("Index,KernelName,gpu-id,obj,WAVES\n{v1_untimed}").into(), 6),
        ("rocprofv3 JSON", rocprofv3_json().into(), 13),
        ("PyTorch", chrome(pytorch).into(), 6),
        ("v1 JSON", chrome(v1_json).into(), 3),
        ("JAX JSON", chrome(jax).into(), 6),
        (
            "slices",
            chrome(r#"{"ph":"X","name":"NAME","pid":7,"tid":8,"ts":ID0.5,"dur":2}"#).into(),
            3,
        ),
        ("PAPI 7", papi_7.into(), 8),
        ("PAPI 6", papi_6.into(), 9),
    ];
    samples.map(|(name, bytes, rows)| Sample { name, bytes, rows }).into()
});

/// Their rows fill several pages.
pub static DATABASES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let (directory, rows) = (TempDir::new().unwrap(), 200);
    let [text, rocpd, v1, rpd, nsys] =
        ["text", "rocpd", "v1", "rpd", "nsys"].map(|name| directory.path().join(name));
    fs::write(&text, kernels(rows)).unwrap();
    export(&open(&text, &|_| {}).unwrap(), Format::Rocpd, &rocpd).unwrap();
    let values = repeated("(START,END,2,'NAME',ID)", ",", rows);
    let sql = format!(
        "CREATE TABLE OPS (BeginNs, EndNs, \"dev-id\", Name, \"Index\"); INSERT INTO OPS VALUES {values}"
    );
    rusqlite::Connection::open(&v1).unwrap().execute_batch(&sql).unwrap();
    let names = "(1,'fill'),(2,'gemm'),(3,'Task')";
    let values = repeated("(ID,START,END,2,0,0,1+ID%2,3)", ",", rows);
    let sql = format!(
        "CREATE TABLE rocpd_string (id INTEGER PRIMARY KEY, string); INSERT INTO rocpd_string VALUES {names};
        CREATE TABLE rocpd_api (id, pid, tid, start, end, apiName_id, args_id);
        CREATE TABLE rocpd_api_ops (api_id, op_id);
        CREATE TABLE rocpd_copyapi (api_ptr_id, size, width, height, kind);
        CREATE TABLE rocpd_kernelapi (api_ptr_id, gridX, gridY, gridZ, workgroupX, workgroupY, workgroupZ,
            groupSegmentSize, privateSegmentSize, kernelName_id);
        CREATE TABLE rocpd_op (id, start, end, gpuId, queueId, sequenceId, description_id, opType_id);
        INSERT INTO rocpd_op VALUES {values}"
    );
    rusqlite::Connection::open(&rpd).unwrap().execute_batch(&sql).unwrap();
    let values = repeated("(START,END,77<<24,2,7,1+ID%2,ID,64)", ",", rows);
    let sql = format!(
        "CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value); INSERT INTO StringIds VALUES {names};
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, deviceId, streamId, demangledName, gridX, blockX);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES {values}"
    );
    rusqlite::Connection::open(&nsys).unwrap().execute_batch(&sql).unwrap();
    [("rocpd", rocpd), ("v1 database", v1), ("rpd", rpd), ("nsys", nsys)]
        .map(|(name, path)| Sample { name, bytes: fs::read(path).unwrap(), rows })
        .into()
});

/// An XPlane profile with one kernel, whose bytes are short enough for each length to take one.
pub fn xplane() -> Vec<u8> {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let named = |id: u8, name: &str| [vec![8, id], field(2, &field(2, name.as_bytes()))].concat();
    // The event has metadata 1, lasts 16,000 ps, and has stat 1, which refers to stat metadata 2.
    let event = [vec![8, 1, 16, 5, 24, 0x80, 0x7d], field(4, &[8, 1, 56, 2])].concat();
    let line = [vec![8, 7], field(2, b"Stream #7"), vec![24, 100], field(4, &event)].concat();
    let plane = [
        field(2, b"/device:GPU:0"),
        field(3, &line),
        field(4, &named(1, "fill")),
        field(5, &named(1, "kernel_details")),
        field(5, &named(2, "grid:2,1,1 block:64,1,1")),
    ];
    field(1, &plane.concat())
}

//! Profiles that latchprof knows by sight and cannot read, so that it can say what they are.

use std::path::Path;

const RECORD: &str = "Record the job with `latchprof record -- COMMAND`, or with rocprofv3 or \
    the PyTorch profiler, whose files latchprof reads";

/// Binary formats without a signature: how their names end, what they are, and what to do.
const ENDINGS: [(&str, &str, &str); 5] = [
    (
        ".pftrace",
        "a Perfetto trace",
        "Convert it with Perfetto's `traceconv json` to see its slices",
    ),
    (".otf2", "an OTF2 trace", RECORD),
    (".nsys-rep", "a report from Nsight Systems", EXPORT_FROM_NSYS),
    (".qdrep", "a report from Nsight Systems", EXPORT_FROM_NSYS),
    (".att", "a thread trace from rocprofv3", RECORD),
];
const EXPORT_FROM_NSYS: &str = "Convert it with `nsys export --type sqlite`, and name the result";

/// What the file is and what to do about it, if it is such a profile.
pub fn refusal(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy();
    let (_, format, remedy) = ENDINGS.iter().find(|(ending, ..)| name.ends_with(ending))?;
    Some(format!("it is {format}, a format that latchprof does not read. {remedy}"))
}

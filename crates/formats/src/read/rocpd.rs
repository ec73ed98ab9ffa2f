//! rocprofv3's SQLite format. Its tables are queried into the shape of its CSV files.
//!
//! Each process's row also holds its environment, which no query here selects.

use latchprof_run::EventKind;

use super::error::Result;
use super::layout::Rows;
use super::sink::Sink;
use super::sqlite::{Database, quoted};

const PROCESSES: &str = "rocpd_info_process";

/// A marker's text is in its event, or in its own row. `{table}` stands for a table's full name.
/// Where processes share a queue's or stream's number, our export has it only in the name.
fn query_for(rows: Rows) -> Option<&'static str> {
    Some(match rows {
        Rows::Agents => {
            "SELECT logical_index AS Logical_Node_Id, type AS Agent_Type, name,
                more ->> 'max_engine_clk_fcompute' AS Max_Engine_Clk_Fcompute, more ->> 'cu_count' AS Cu_Count,
                more ->> 'num_xcc' AS Num_Xcc, more ->> 'num_shader_banks' AS Num_Shader_Banks,
                more ->> 'max_waves_per_cu' AS Max_Waves_Per_Cu, more ->> 'device_id' AS Device_Id
            FROM (SELECT *, iif(json_valid(extdata), extdata, NULL) AS more FROM {info_agent}) WHERE ?1 NOT NULL"
        }
        Rows::Events(EventKind::ApiCall) => {
            "SELECT c.string AS Domain, coalesce(t.tid, r.tid) AS tid, e.stack_id AS Correlation_Id,
                r.start AS Start_Timestamp, r.end AS End_Timestamp,
                coalesce(iif(c.string LIKE '%MARKER%', coalesce(
                    iif(json_valid(e.extdata), json_extract(e.extdata, '$.message'), NULL),
                    iif(json_valid(r.extdata), json_extract(r.extdata, '$.message'), NULL)), NULL), s.string) AS Function
            FROM {region} r LEFT JOIN {string} s ON s.id = r.name_id LEFT JOIN {event} e ON e.id = r.event_id
            LEFT JOIN {string} c ON c.id = e.category_id LEFT JOIN {info_thread} t ON t.id = r.tid WHERE r.pid = ?1"
        }
        Rows::Markers => {
            "SELECT coalesce(t.tid, k.tid) AS tid, m.timestamp AS Start_Timestamp, m.timestamp AS End_Timestamp,
                coalesce(iif(json_valid(e.extdata), json_extract(e.extdata, '$.message'), NULL), s.string) AS Function
            FROM {sample} m CROSS JOIN {track} k ON k.id = m.track_id CROSS JOIN {event} e ON e.id = m.event_id
            CROSS JOIN {string} c ON c.id = e.category_id LEFT JOIN {string} s ON s.id = k.name_id
            LEFT JOIN {info_thread} t ON t.id = k.tid WHERE k.pid = ?1 AND c.string LIKE '%MARKER%'"
        }
        Rows::Events(EventKind::Kernel) => {
            "SELECT coalesce(nullif(s.display_name, ''), s.kernel_name, 'kernel ' || k.kernel_id) AS Kernel_Name,
                a.logical_index AS Agent_Id, coalesce(t.tid, k.tid) AS tid,
                iif(k.queue_id < 1 << 32, k.queue_id, (SELECT substr(name, 7) + 0 FROM {info_queue} WHERE id = k.queue_id)) AS Queue_Id,
                iif(k.stream_id < 1 << 32, k.stream_id, (SELECT substr(name, 8) + 0 FROM {info_stream} WHERE id = k.stream_id)) AS Stream_Id,
                e.stack_id AS Correlation_Id, k.dispatch_id, k.start AS Start_Timestamp, k.end AS End_Timestamp,
                nullif(k.grid_size_x, 0) AS Grid_Size_X, nullif(k.grid_size_y, 0) AS Grid_Size_Y,
                nullif(k.grid_size_z, 0) AS Grid_Size_Z, nullif(k.workgroup_size_x, 0) AS Workgroup_Size_X,
                nullif(k.workgroup_size_y, 0) AS Workgroup_Size_Y, nullif(k.workgroup_size_z, 0) AS Workgroup_Size_Z,
                k.group_segment_size, k.private_segment_size, s.arch_vgpr_count AS VGPR_Count, s.accum_vgpr_count, s.sgpr_count
            FROM {kernel_dispatch} k LEFT JOIN {info_kernel_symbol} s ON s.id = k.kernel_id
            LEFT JOIN {info_agent} a ON a.id = k.agent_id LEFT JOIN {event} e ON e.id = k.event_id
            LEFT JOIN {info_thread} t ON t.id = k.tid WHERE k.pid = ?1"
        }
        Rows::Events(EventKind::Copy) => {
            "SELECT s.string AS Direction, f.logical_index AS Source_Agent_Id, d.logical_index AS Destination_Agent_Id,
                iif(c.stream_id < 1 << 32, c.stream_id, (SELECT substr(name, 8) + 0 FROM {info_stream} WHERE id = c.stream_id)) AS Stream_Id,
                coalesce(t.tid, c.tid) AS tid, e.stack_id AS Correlation_Id, nullif(c.size, 0) AS Bytes,
                c.start AS Start_Timestamp, c.end AS End_Timestamp
            FROM {memory_copy} c LEFT JOIN {string} s ON s.id = c.name_id LEFT JOIN {event} e ON e.id = c.event_id
            LEFT JOIN {info_agent} f ON f.id = c.src_agent_id LEFT JOIN {info_agent} d ON d.id = c.dst_agent_id
            LEFT JOIN {info_thread} t ON t.id = c.tid WHERE c.pid = ?1"
        }
        Rows::Events(EventKind::Allocation) => {
            "SELECT CASE m.level WHEN 'VIRTUAL' THEN 'Vmem' WHEN 'SCRATCH' THEN 'Scratch' ELSE '' END
                    || CASE m.type WHEN 'FREE' THEN 'Free' WHEN 'RECLAIM' THEN 'Reclaim' ELSE 'Allocate' END AS Operation,
                a.logical_index AS Agent_Id, coalesce(t.tid, m.tid) AS tid, e.stack_id AS Correlation_Id,
                m.size AS Bytes, m.address, m.start AS Start_Timestamp, m.end AS End_Timestamp
            FROM {memory_allocate} m LEFT JOIN {info_agent} a ON a.id = m.agent_id LEFT JOIN {event} e ON e.id = m.event_id
            LEFT JOIN {info_thread} t ON t.id = m.tid WHERE m.pid = ?1"
        }
        Rows::CountersAlone => {
            "SELECT coalesce(nullif(s.display_name, ''), s.kernel_name, 'kernel ' || k.kernel_id) AS Kernel_Name,
                a.logical_index AS Agent_Id, k.dispatch_id, p.name AS Counter_Name, v.value AS Counter_Value
            FROM {pmc_event} v CROSS JOIN {kernel_dispatch} k ON k.event_id = v.event_id CROSS JOIN {info_pmc} p ON p.id = v.pmc_id
            LEFT JOIN {info_kernel_symbol} s ON s.id = k.kernel_id LEFT JOIN {info_agent} a ON a.id = k.agent_id WHERE k.pid = ?1"
        }
        Rows::Counters | Rows::PcSamples | Rows::Statistics => return None,
    })
}

fn queries() -> impl Iterator<Item = (Rows, &'static str)> {
    Rows::in_reading_order().filter_map(|rows| Some((rows, query_for(rows)?)))
}

/// The table whose rows `query` reads, which comes after any that its columns look values up in.
fn main_table(query: &str) -> &str {
    let (_, from) = query.rsplit_once("FROM {").unwrap_or_default();
    from.split('}').next().unwrap_or_default()
}

/// How the names of the tables that only describe others begin, after `rocpd_`.
const DESCRIBING_TABLES: [&str; 8] =
    ["info_", "metadata", "string", "track", "event", "arg", "call_stack", "line_info"];

/// The rows that the queries above pass over in the tables that they read.
const UNREAD: [(&str, &str); 2] = [
    (
        "samples",
        "{sample} m LEFT JOIN {event} e ON e.id = m.event_id LEFT JOIN {string} c ON c.id = e.category_id
        WHERE coalesce(c.string, '') NOT LIKE '%MARKER%'",
    ),
    (
        "counter readings outside kernels",
        "{pmc_event} WHERE event_id IS NULL
        OR event_id NOT IN (SELECT event_id FROM {kernel_dispatch} WHERE event_id NOT NULL)",
    ),
];

pub fn recognises(database: &Database) -> bool {
    database.tables.iter().any(|table| table.starts_with(PROCESSES))
}

/// `None` if the database lacks one of the tables.
fn with_tables(query: &str, suffix: &str, database: &Database) -> Option<String> {
    let piece = |(index, piece): (usize, &str)| {
        let table = format!("rocpd_{piece}{suffix}");
        if index % 2 == 0 {
            Some(piece.into())
        } else {
            database.has(&table).then(|| quoted(&table))
        }
    };
    query.split(['{', '}']).enumerate().map(piece).collect()
}

struct Process {
    id: i64,
    pid: Option<u32>,
    command: Option<String>,
    host: Option<String>,
    start_ns: Option<i64>,
    end_ns: Option<i64>,
}

fn processes(suffix: &str, database: &Database) -> Result<Vec<Process>> {
    let query = "SELECT p.id, p.pid, p.command, n.hostname, p.start, p.end FROM \
        {info_process} p LEFT JOIN {info_node} n ON n.id = p.nid";
    let Some(query) = with_tables(query, suffix, database) else { return Ok(Vec::new()) };
    let mut statement = database.connection.prepare(&query)?;
    let rows = statement.query_map([], |row| {
        Ok(Process {
            id: row.get(0)?,
            pid: row.get(1).ok(),
            command: row.get(2).ok(),
            host: row.get(3).ok(),
            start_ns: row.get(4).ok(),
            end_ns: row.get(5).ok(),
        })
    });
    Ok(rows?.collect::<Result<_, _>>()?)
}

fn note_unread(suffix: &str, database: &Database, sink: &mut Sink) {
    for (what, from) in UNREAD {
        if let Some(from) = with_tables(from, suffix, database) {
            database.leave_out(what, &from, sink);
        }
    }
    // A query that lacks a table to join was not run, so its main table is unread.
    for (rows, query) in queries() {
        let main = main_table(query);
        if rows != Rows::Agents && with_tables(query, suffix, database).is_none() {
            let what = format!("rows of rocpd_{main} that refer to a missing table");
            database.leave_out(&what, &quoted(&format!("rocpd_{main}{suffix}")), sink);
        }
    }
}

pub fn read(mut database: Database, sink: &mut Sink) -> Result<()> {
    // A merged database has a set of tables for each of the originals.
    let suffixes: Vec<String> = database
        .tables
        .iter()
        .filter_map(|table| Some(table.strip_prefix(PROCESSES)?.into()))
        .collect();
    let mut sets = Vec::new();
    for suffix in &suffixes {
        sets.extend(processes(suffix, &database)?.into_iter().map(|process| (suffix, process)));
    }
    for (suffix, Process { id, pid, command, host, start_ns, end_ns }) in sets {
        sink.next_process();
        let info = sink.info();
        (info.pid, info.command) =
            (pid, command.unwrap_or_default().split_whitespace().map(String::from).collect());
        info.host = host.unwrap_or(std::mem::take(&mut info.host));
        sink.lifetime(start_ns, end_ns);
        sink.gpus.clear();
        for (rows, query) in queries() {
            if let Some(query) = with_tables(query, suffix, &database) {
                database.add(rows, &query, [id], |heading| heading, sink)?;
            }
        }
    }
    for suffix in &suffixes {
        note_unread(suffix, &database, sink);
    }
    let is_known = |table: &str| {
        let kind = table.strip_prefix("rocpd_").unwrap_or_default();
        let read = queries().map(|(_, query)| main_table(query));
        read.chain(DESCRIBING_TABLES).any(|known| kind.starts_with(known))
    };
    database.leave_out_tables(is_known, sink);
    database.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_within_a_column_is_not_the_main_table() {
        let main = |kind| query_for(Rows::Events(kind)).map(main_table);
        assert_eq!(main(EventKind::Kernel), Some("kernel_dispatch"));
        assert_eq!(main(EventKind::Copy), Some("memory_copy"));
    }
}

//! The low-level calls for Fortran.
//!
//! Arguments are raw pointers because programs pass one variable for several of them.

use std::ffi::{c_int, c_ulong};

use crate::clocks::*;
use crate::components::*;
use crate::events::{self, *};
use crate::fortran::{assign, trimmed};
use crate::library::*;
use crate::options::*;
use crate::rates::*;
use crate::set_calls::{self, *};
use crate::status::{print_last_error, status};
use crate::threads::*;
use crate::{event_info, hardware, memory};

type Int = *mut c_int;
type Long = *mut i64;
type Real = *mut f32;
type Text = *mut u8;

fortran! {
    papif_library_init PAPIF_LIBRARY_INIT(check: Int) { *check = PAPI_library_init(*check) }
    papif_is_initialized PAPIF_IS_INITIALIZED(level: Int) { *level = PAPI_is_initialized() }
    papif_shutdown PAPIF_SHUTDOWN() { PAPI_shutdown() }
    papif_perror PAPIF_PERROR(prefix: Text, length: c_int) {
        print_last_error(&trimmed(prefix, length))
    }
    papif_set_debug PAPIF_SET_DEBUG(level: Int, check: Int) { *check = PAPI_set_debug(*level) }
    papif_set_domain PAPIF_SET_DOMAIN(domain: Int, check: Int) { *check = PAPI_set_domain(*domain) }
    papif_set_cmp_domain PAPIF_SET_CMP_DOMAIN(domain: Int, component: Int, check: Int) {
        *check = PAPI_set_cmp_domain(*domain, *component)
    }

    papif_thread_init PAPIF_THREAD_INIT(function: Option<Identify>, check: Int) {
        *check = PAPI_thread_init(function)
    }
    papif_thread_id PAPIF_THREAD_ID(id: *mut c_ulong) { *id = PAPI_thread_id() }
    papif_register_thread PAPIF_REGISTER_THREAD(check: Int) { *check = PAPI_register_thread() }
    papif_unregister_thread PAPIF_UNREGISTER_THREAD(check: Int) {
        *check = PAPI_unregister_thread()
    }
    papif_lock PAPIF_LOCK(lock: Int, check: Int) { *check = PAPI_lock(*lock) }
    papif_unlock PAPIF_UNLOCK(lock: Int, check: Int) { *check = PAPI_unlock(*lock) }

    papif_event_name_to_code PAPIF_EVENT_NAME_TO_CODE(
        name: Text, code: Int, check: Int, length: c_int
    ) {
        *check = status(|| events::code_of(&trimmed(name, length)).map(|found| *code = found))
    }
    papif_event_code_to_name PAPIF_EVENT_CODE_TO_NAME(
        code: Int, name: Text, check: Int, length: c_int
    ) {
        *check = status(|| events::name_of(*code).map(|found| assign(name, length, found.as_bytes())))
    }
    papif_query_event PAPIF_QUERY_EVENT(code: Int, check: Int) { *check = PAPI_query_event(*code) }
    papif_query_named_event PAPIF_QUERY_NAMED_EVENT(name: Text, check: Int, length: c_int) {
        *check = status(|| events::query(events::code_of(&trimmed(name, length))?))
    }
    papif_enum_event PAPIF_ENUM_EVENT(code: Int, filter: Int, check: Int) {
        *check = PAPI_enum_event(code.as_mut(), *filter)
    }
    papif_get_event_info PAPIF_GET_EVENT_INFO(
        code: Int, symbol: Text, long: Text, short: Text, terms: Int, note: Text, _: Int,
        check: Int, symbol_length: c_int, long_length: c_int, short_length: c_int,
        note_length: c_int
    ) {
        *check = status(|| {
            let info = event_info::describe(*code)?;
            assign(symbol, symbol_length, &info.symbol);
            assign(long, long_length, &info.description);
            assign(short, short_length, &info.short_description);
            assign(note, note_length, b"");
            *terms = info.term_count;
            Ok(())
        })
    }

    papif_create_eventset PAPIF_CREATE_EVENTSET(set: Int, check: Int) {
        *check = PAPI_create_eventset(set.as_mut())
    }
    papif_destroy_eventset PAPIF_DESTROY_EVENTSET(set: Int, check: Int) {
        *check = PAPI_destroy_eventset(set.as_mut())
    }
    papif_cleanup_eventset PAPIF_CLEANUP_EVENTSET(set: Int, check: Int) {
        *check = PAPI_cleanup_eventset(*set)
    }
    papif_assign_eventset_component PAPIF_ASSIGN_EVENTSET_COMPONENT(
        set: Int, component: Int, check: Int
    ) {
        *check = PAPI_assign_eventset_component(*set, *component)
    }
    papif_add_event PAPIF_ADD_EVENT(set: Int, code: Int, check: Int) {
        *check = PAPI_add_event(*set, *code)
    }
    papif_remove_event PAPIF_REMOVE_EVENT(set: Int, code: Int, check: Int) {
        *check = PAPI_remove_event(*set, *code)
    }
    papif_add_events PAPIF_ADD_EVENTS(set: Int, codes: Int, count: Int, check: Int) {
        *check = PAPI_add_events(*set, codes, *count)
    }
    papif_remove_events PAPIF_REMOVE_EVENTS(set: Int, codes: Int, count: Int, check: Int) {
        *check = PAPI_remove_events(*set, codes, *count)
    }
    papif_add_named_event PAPIF_ADD_NAMED_EVENT(set: Int, name: Text, check: Int, length: c_int) {
        *check = status(|| set_calls::add(*set, events::code_of(&trimmed(name, length))?))
    }
    papif_remove_named_event PAPIF_REMOVE_NAMED_EVENT(
        set: Int, name: Text, check: Int, length: c_int
    ) {
        *check = status(|| set_calls::remove(*set, events::code_of(&trimmed(name, length))?))
    }
    papif_num_events PAPIF_NUM_EVENTS(set: Int, count: Int) { *count = PAPI_num_events(*set) }
    papif_list_events PAPIF_LIST_EVENTS(set: Int, codes: Int, count: Int, check: Int) {
        *check = PAPI_list_events(*set, codes, count.as_mut())
    }
    papif_state PAPIF_STATE(set: Int, state: Int, check: Int) {
        *check = PAPI_state(*set, state.as_mut())
    }
    papif_multiplex_init PAPIF_MULTIPLEX_INIT(check: Int) { *check = PAPI_multiplex_init() }
    papif_set_multiplex PAPIF_SET_MULTIPLEX(set: Int, check: Int) {
        *check = PAPI_set_multiplex(*set)
    }
    papif_get_multiplex PAPIF_GET_MULTIPLEX(set: Int, check: Int) {
        *check = PAPI_get_multiplex(*set)
    }
    papif_start PAPIF_START(set: Int, check: Int) { *check = PAPI_start(*set) }
    papif_reset PAPIF_RESET(set: Int, check: Int) { *check = PAPI_reset(*set) }
    papif_read PAPIF_READ(set: Int, values: Long, check: Int) { *check = PAPI_read(*set, values) }
    papif_read_ts PAPIF_READ_TS(set: Int, values: Long, cycles: Long, check: Int) {
        *check = PAPI_read_ts(*set, values, cycles.as_mut())
    }
    papif_accum PAPIF_ACCUM(set: Int, sums: Long, check: Int) { *check = PAPI_accum(*set, sums) }
    papif_stop PAPIF_STOP(set: Int, values: Long, check: Int) { *check = PAPI_stop(*set, values) }

    papif_ipc PAPIF_IPC(real: Real, cpu: Real, count: Long, rate: Real, check: Int) {
        *check = PAPI_ipc(real.as_mut(), cpu.as_mut(), count.as_mut(), rate.as_mut())
    }
    papif_epc PAPIF_EPC(
        code: Int, real: Real, cpu: Real, nominal: Long, cycles: Long, count: Long, rate: Real,
        check: Int
    ) {
        let (real, cpu, rate) = (real.as_mut(), cpu.as_mut(), rate.as_mut());
        *check = PAPI_epc(*code, real, cpu, nominal.as_mut(), cycles.as_mut(), count.as_mut(), rate)
    }
    papif_flops_rate PAPIF_FLOPS_RATE(
        code: Int, real: Real, cpu: Real, count: Long, rate: Real, check: Int
    ) {
        *check = PAPI_flops_rate(*code, real.as_mut(), cpu.as_mut(), count.as_mut(), rate.as_mut())
    }
    papif_flips_rate PAPIF_FLIPS_RATE(
        code: Int, real: Real, cpu: Real, count: Long, rate: Real, check: Int
    ) {
        *check = PAPI_flips_rate(*code, real.as_mut(), cpu.as_mut(), count.as_mut(), rate.as_mut())
    }
    papif_rate_stop PAPIF_RATE_STOP(check: Int) { *check = PAPI_rate_stop() }

    papif_get_real_cyc PAPIF_GET_REAL_CYC(time: Long) { *time = PAPI_get_real_cyc() }
    papif_get_real_usec PAPIF_GET_REAL_USEC(time: Long) { *time = PAPI_get_real_usec() }
    papif_get_real_nsec PAPIF_GET_REAL_NSEC(time: Long) { *time = PAPI_get_real_nsec() }
    papif_get_virt_cyc PAPIF_GET_VIRT_CYC(time: Long) { *time = PAPI_get_virt_cyc() }
    papif_get_virt_usec PAPIF_GET_VIRT_USEC(time: Long) { *time = PAPI_get_virt_usec() }

    papif_get_clockrate PAPIF_GET_CLOCKRATE(mhz: Int) { *mhz = PAPI_get_opt(CLOCK_RATE, None) }
    papif_num_hwctrs PAPIF_NUM_HWCTRS(count: Int) { *count = PAPI_num_hwctrs() }
    papif_num_cmp_hwctrs PAPIF_NUM_CMP_HWCTRS(component: Int, count: Int) {
        *count = PAPI_num_cmp_hwctrs(*component)
    }
    papif_get_dmem_info PAPIF_GET_DMEM_INFO(usage: *mut memory::Usage, check: Int) {
        *check = memory::PAPI_get_dmem_info(usage.as_mut())
    }
    papif_get_hardware_info PAPIF_GET_HARDWARE_INFO(
        cpus_per_node: Int, nodes: Int, cpus: Int, vendor: Int, vendor_name: Text, model: Int,
        model_name: Text, revision: Real, mhz: Real, vendor_length: c_int, model_length: c_int
    ) {
        let info = hardware::info();
        (*cpus_per_node, *nodes, *cpus) = (info.cpus_per_node, info.nodes, info.cpus);
        (*vendor, *model) = (info.vendor, info.model);
        (*revision, *mhz) = (info.revision, info.max_mhz as f32);
        assign(vendor_name, vendor_length, &info.vendor_name);
        assign(model_name, model_length, &info.model_name)
    }

    // PAPI exports these slips too, so programs may be linked to them.
    papif_unregster_thread PAPIF_UNREGSTER_THREAD(check: Int) { *check = PAPI_unregister_thread() }
}
fortran!(@as "PAPIF_unlock", (lock: Int, check: Int) { *check = PAPI_unlock(*lock) });
fortran!(@as "PAPIF_num_hwctrs", (count: Int) { *count = PAPI_num_hwctrs() });
fortran!(@as "PAPIF_num_cmp_hwctrs", (component: Int, count: Int) {
    *count = PAPI_num_cmp_hwctrs(*component)
});

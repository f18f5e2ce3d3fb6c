//! One query to one server, through hickory's UDP and TCP clients.
//!
//! hickory's `Resolver` is not used: it caches, races servers and folds the replies that we must
//! tell apart into one error.

use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hickory_resolver::net::runtime::{
    DnsUdpSocket, RuntimeProvider, TokioHandle, TokioRuntimeProvider, TokioTime,
};
use hickory_resolver::net::tcp::TcpClientStream;
use hickory_resolver::net::udp::UdpClientStream;
use hickory_resolver::net::xfer::{DnsRequestSender, FirstAnswer};
use hickory_resolver::net::{DnsHandle, NetError};
use hickory_resolver::proto::op::{self, DnsRequest, DnsRequestOptions, DnsResponse, ResponseCode};
use hickory_resolver::proto::rr::{RData, RecordType};
use tokio::io::ReadBuf;
use tokio::net::UdpSocket;
use tokio::runtime::{Builder, Runtime};

use super::search::{Answer, Query};
use super::{DnsReply, SrvRecord};
use crate::sys::{Stopped, TimeLimit};
use crate::text;

/// A silent server is asked again this often within its timeout, so that one which has just come
/// up is noticed.
const RESEND_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Transport<'a> {
    runtime: io::Result<Runtime>,
    limit: TimeLimit<'a>,
}

impl<'a> Transport<'a> {
    pub(super) fn new(limit: TimeLimit<'a>) -> Self {
        let runtime = Builder::new_current_thread().enable_io().enable_time().build();
        Self { runtime, limit }
    }

    pub(super) fn ask(&self, query: &Query<'_>) -> Result<Answer, Stopped> {
        let runtime = match &self.runtime {
            Ok(runtime) => runtime,
            Err(error) => return Ok(DnsReply::Unreachable(text::cause(error)).into()),
        };
        runtime.block_on(async {
            tokio::select! {
                biased;
                response = send(query) => Ok(response.map_or_else(undelivered, classify)),
                () = self.limit.ended() => Err(Stopped),
            }
        })
    }
}

async fn send(query: &Query<'_>) -> Result<DnsResponse, NetError> {
    let mut options = DnsRequestOptions::default();
    // slurmd takes 512 bytes at most, so EDNS could only get us an answer that it would not get.
    options.use_edns = false;
    options.retry_interval = RESEND_INTERVAL;
    let question = op::Query::query(query.name.clone(), RecordType::SRV);
    let request = DnsRequest::from_query(question, options);
    let provider = ConnectedSockets::default();
    if query.tcp {
        // The connection's task is aborted when the last clone of the provider is dropped.
        let connecting =
            TcpClientStream::exchange(query.server, None, query.timeout, None, provider.clone());
        connecting.await?.send(request).first_answer().await
    } else {
        let mut client = UdpClientStream::builder(query.server, provider)
            .with_timeout(Some(query.timeout))
            .with_max_retries(query.timeout.as_secs().try_into().unwrap_or(u8::MAX))
            .with_os_port_selection(true)
            .build();
        client.send_message(request).first_answer().await
    }
}

fn undelivered(error: NetError) -> Answer {
    Answer::from(match error {
        NetError::Timeout => DnsReply::Silent,
        NetError::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            DnsReply::PortClosed
        }
        NetError::Io(error) => DnsReply::Unreachable(text::cause(&error)),
        other => DnsReply::Unreachable(text::one_line(&other.to_string())),
    })
}

fn classify(response: DnsResponse) -> Answer {
    let records: Vec<_> = response.answers.iter().filter_map(|r| srv_record(&r.data)).collect();
    let header = &response.metadata;
    let is_referral =
        !header.authoritative && !header.recursion_available && response.additionals.is_empty();
    let reply = match header.response_code {
        ResponseCode::ServFail => DnsReply::ServFail,
        ResponseCode::Refused => DnsReply::Refused,
        ResponseCode::NotImp => DnsReply::NotImplemented,
        _ if header.truncation => DnsReply::Truncated,
        ResponseCode::NXDomain => DnsReply::NxDomain,
        ResponseCode::NoError if !records.is_empty() => DnsReply::Records,
        ResponseCode::NoError if !response.answers.is_empty() => DnsReply::OtherRecords,
        ResponseCode::NoError if is_referral => DnsReply::Referral,
        ResponseCode::NoError => DnsReply::NoData,
        other => DnsReply::OtherCode(other.into()),
    };
    Answer { reply, records, bytes: response.as_buffer().len() }
}

fn srv_record(data: &RData) -> Option<SrvRecord> {
    let RData::SRV(srv) = data else {
        return None;
    };
    let mut target = srv.target.to_ascii();
    if !srv.target.is_root() {
        target.pop();
    }
    Some(SrvRecord { target, port: srv.port, priority: srv.priority, weight: srv.weight })
}

/// hickory's usual runtime, but with connected UDP sockets. On its own unconnected ones, a closed
/// port would look like silence and cost a whole timeout.
#[derive(Clone, Default)]
struct ConnectedSockets(TokioRuntimeProvider);

type Opening<T> = Pin<Box<dyn Send + Future<Output = io::Result<T>>>>;

impl RuntimeProvider for ConnectedSockets {
    type Handle = TokioHandle;
    type Timer = TokioTime;
    type Udp = ConnectedUdp;
    type Tcp = <TokioRuntimeProvider as RuntimeProvider>::Tcp;

    fn create_handle(&self) -> TokioHandle {
        self.0.create_handle()
    }

    fn connect_tcp(
        &self,
        server: SocketAddr,
        local: Option<SocketAddr>,
        timeout: Option<Duration>,
    ) -> Opening<Self::Tcp> {
        self.0.connect_tcp(server, local, timeout)
    }

    fn bind_udp(&self, local: SocketAddr, server: SocketAddr) -> Opening<ConnectedUdp> {
        Box::pin(async move {
            let socket = UdpSocket::bind(local).await?;
            socket.connect(server).await?;
            Ok(ConnectedUdp { socket, server })
        })
    }
}

struct ConnectedUdp {
    socket: UdpSocket,
    server: SocketAddr,
}

#[async_trait::async_trait]
impl DnsUdpSocket for ConnectedUdp {
    type Time = TokioTime;

    fn poll_recv_from(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        let mut buffer = ReadBuf::new(buffer);
        let received = self.socket.poll_recv(cx, &mut buffer);
        received.map_ok(|()| (buffer.filled().len(), self.server))
    }

    // Unlike `poll_recv`, `recv` also wakes for an ICMP error.
    async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let mut datagram = vec![0; buffer.len() + 1];
        let length = self.socket.recv(&mut datagram).await?;
        datagram.truncate(length);
        drop_cut_records(&mut datagram, buffer.len());
        buffer[..datagram.len()].copy_from_slice(&datagram);
        Ok((datagram.len(), self.server))
    }

    fn poll_send_to(
        &self,
        cx: &mut Context<'_>,
        bytes: &[u8],
        _: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        self.socket.poll_send(cx, bytes)
    }
}

/// Reduces a reply that its server cut short, or that is over `room`, to a question marked as
/// truncated. hickory would take half a record for a stray packet, and never try TCP.
pub(super) fn drop_cut_records(reply: &mut Vec<u8>, room: usize) {
    const HEADER_LEN: usize = 12;
    const TRUNCATED: u8 = 0b10;
    let is_cut = reply.len() > room || reply.get(2).is_some_and(|flags| flags & TRUNCATED != 0);
    reply.truncate(room);
    let name_len = reply.iter().skip(HEADER_LEN).position(|byte| *byte == 0);
    if let Some(name_len) = name_len.filter(|_| is_cut) {
        reply[2] |= TRUNCATED;
        reply[6..HEADER_LEN].fill(0);
        reply.truncate(HEADER_LEN + name_len + 5);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_record_reads_as_truncation() {
        let question = b"\x02_s\0\0\x21\0\x01";
        for (flags, room) in [(0x83, 512), (0x81, 24)] {
            let header = [0, 7, flags, 0x80, 0, 1, 0, 9, 0, 0, 0, 0];
            let mut reply = [&header[..], question, b"\xc0\x0c\0\x21\0"].concat();
            assert!(DnsResponse::from_buffer(reply.clone()).is_err());
            drop_cut_records(&mut reply, room);
            assert_eq!(
                classify(DnsResponse::from_buffer(reply).unwrap()).reply,
                DnsReply::Truncated
            );
        }
    }
}

import importlib
import json
import pkgutil

import grpc
import pytest
from google.protobuf import message_factory
from grpc_reflection.v1alpha import reflection_pb2

from tests.deployments import FACES, run_cli
from veilmatch import AlreadyExistsError, Client, Embeddings, InvalidInputError, NotFoundError, RefusedError, v1
from veilmatch.client.access import ApiKey
from veilmatch.client.profile import ClientKeys, Profile
from veilmatch.service.dispatch import Handler
from veilmatch.v1 import access_pb2, common_pb2, keyholder_pb2, maintenance_pb2

FILES = [
    importlib.import_module(f"veilmatch.v1.{each.name}")
    for each in pkgutil.iter_modules(v1.__path__)
    if each.name.endswith("_pb2")
]
ROLES = {
    **{name: ["keyholder"] for name in ("KeyHolderService", "HistoryService")},
    **{name: ["server", "keyholder"] for name in ("AccessService", "ReadinessService")},
}
RPCS = [
    pytest.param(role, method, id=f"{role}-{method.name}")
    for file in FILES
    for service in file.DESCRIPTOR.services_by_name.values()
    for role in ROLES.get(service.name, ["server"])
    for method in service.methods
]
# Written apart from the server's own table, so that a slip in either shows.
RIGHTS = ("verify", "query", "enroll", "administer", "manage", "gateway", "pack")
NEEDS = {
    **dict.fromkeys(("GetKeys", "GetPublicKey", "GetReadiness", "GetOwnCredential"), RIGHTS),
    **dict.fromkeys(("GetCollection", "ListCollections"), RIGHTS[:6]),
    **dict.fromkeys(("GetSubject", "GetGroup", "FindAlike"), RIGHTS[:5]),
    **dict.fromkeys(("VerifySubject", "VerifyMember", "Compare", "Endorse"), ("verify", "query")),
    **dict.fromkeys(("Identify", "Rank"), ("query",)),
    **dict.fromkeys(("ExportErasures", "KeepErasures", "Scrub"), RIGHTS[2:]),
    "GetShareKey": ("verify", "query", "enroll"),
    **dict.fromkeys(("Submit", "SubmitMany", "PlanBatches", "Enroll", "EnrollMany", "AddMember"), ("enroll",)),
    **dict.fromkeys(("CheckEnrolment", "CompareEnrolment"), ("enroll",)),
    **dict.fromkeys(("CreateGroup", "DeleteGroup", "AddSubjects", "RemoveMember", "RevokeSubject"), RIGHTS[2:5]),
    **dict.fromkeys(("FindSubjects", "ListGroups", "UpdateGroup", "ListDepartures"), RIGHTS[2:5]),
    **dict.fromkeys(("Approve", "FinishUpgrade"), ("enroll", "administer")),
    **dict.fromkeys(("ListNames", "GetPeople", "UpdatePerson", "ListEnrolments", "ResolveTags"), RIGHTS[3:5]),
    **dict.fromkeys(("FindMember", "ListMembers", "PlanCompaction", "ListHistory", "EraseHistory"), RIGHTS[3:5]),
    **dict.fromkeys(("PlanPacking", "BeginRepack", "Repack", "FinishRepack"), RIGHTS[2:]),
}
LIST = access_pb2.DESCRIPTOR.services_by_name["AccessService"].methods_by_name["ListCredentials"]
ABOUT_NO_COLLECTION = ("ListCollections", "GetKeys", "GetPublicKey", "PlanPacking", "ExportErasures", "KeepErasures")
ABOUT_NO_COLLECTION += ("GetReadiness", "GetOwnCredential")


@pytest.fixture(scope="module")
def profiles(own, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiles")
    with Client.from_profile(own.profile) as admin:
        for right in RIGHTS:
            admin.issue_credential(right, folder / right, rights=right, all_collections=True)
        admin.issue_credential("elsewhere", folder / "elsewhere", rights=RIGHTS, collections=["visitors"])
        admin.issue_credential("revoked", folder / "revoked", rights=RIGHTS, all_collections=True)
        admin.revoke_credential("revoked")
    return {each.name: each for each in folder.iterdir()} | {"admin": own.profile}


@pytest.fixture(scope="module")
def services(profiles):
    return {name: Profile.load(folder).services for name, folder in profiles.items()}


def about_staff(method):
    """A request that names the collection wherever this RPC does, and has nothing else."""
    request = message_factory.GetMessageClass(method.input_type)()
    if method.name in ("Rank", "Compare", "CompareEnrolment", "Approve"):
        request.result.header.body = keyholder_pb2.ResultHeader(claim={"collection": "staff"}).SerializeToString()
    elif method.name == "Endorse":
        request.decision.body = common_pb2.Decision(claim={"collection": "staff"}).SerializeToString()
    elif method.name == "CheckEnrolment":
        request.enrolment.collection.name = "staff"
    elif method.name == "BeginRepack":
        request.plan.collection = "staff"
    elif method.name == "Repack":
        request.parcel.body = maintenance_pb2.RepackOrder(collection="staff").SerializeToString()
    elif method.name in ("GetCollection", "DeleteCollection"):
        request.name = "staff"
    elif isinstance(reference := getattr(getattr(request, "batch", request), "collection", None), str):
        request.collection = "staff"
    elif reference is not None:
        reference.name = "staff"
    return request.SerializeToString()


def status(endpoint, method, token, body, gateway=None):
    with grpc.secure_channel(endpoint.address, grpc.ssl_channel_credentials(endpoint.certificate)) as channel:
        call = channel.unary_stream(f"/{method.containing_service.full_name}/{method.name}")
        tokens = {"authorization": token, "gateway-authorization": gateway}
        answer = call(body, timeout=10, metadata=[(name, f"Bearer {each}") for name, each in tokens.items() if each])
        try:
            list(answer)
        except grpc.RpcError:
            return (
                "NOT_ALLOWED"
                if b"NOT_ALLOWED" in dict(answer.trailing_metadata()).get("grpc-status-details-bin", b"")
                else answer.code().name
            )
    return "OK"


@pytest.mark.parametrize(("role", "method"), RPCS)
def test_every_rpc_is_denied_unless_a_credential_allows_it(services, role, method):
    endpoint, body = getattr(services["admin"], role), about_staff(method)
    tokens = {name: getattr(each, role).token for name, each in services.items()}
    other_services = getattr(services["admin"], "keyholder" if role == "server" else "server").token
    for token in (None, "guess", other_services, tokens["revoked"]):
        assert status(endpoint, method, token, body) == "UNAUTHENTICATED"
    allowed = tuple(right for right in RIGHTS if status(endpoint, method, tokens[right], body) != "NOT_ALLOWED")
    assert allowed == NEEDS.get(method.name, ("administer",))
    expected = method.name not in ABOUT_NO_COLLECTION
    assert (status(endpoint, method, tokens["elsewhere"], body) == "NOT_ALLOWED") == expected
    assert status(endpoint, method, tokens["admin"], b"\xff\xff\xff") == "INVALID_ARGUMENT"


@pytest.mark.parametrize("origin", ["provisioned", "issued", "api-key"])
def test_each_service_has_a_token_of_its_own_and_refuses_the_others(own, admin, services, name, origin):
    """A service sees every token that is sent to it, and must not be able to call the other with it."""
    if origin == "api-key":
        held = ApiKey.parse(admin.issue_api_key(name, rights=["verify"])).services(Profile.load(own.profile))
    else:
        held = services["admin" if origin == "provisioned" else "administer"]
    for role, other in (("server", "keyholder"), ("keyholder", "server")):
        here, there = getattr(held, role), getattr(held, other)
        gateway = getattr(services["gateway"], role).token if origin == "api-key" else None
        known = [status(here, LIST, each.token, b"", gateway) != "UNAUTHENTICATED" for each in (here, there)]
        assert known == [True, False]


def test_reflection_is_off_unless_asked_for_and_then_needs_a_credential(own, services):
    method = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"].methods[0]
    endpoint, body = (
        services["query"].server,
        reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString(),
    )
    assert status(endpoint, method, endpoint.token, body) == "UNIMPLEMENTED"
    own.restart("server", VEILMATCH_SERVER_REFLECTION="yes")
    assert [status(endpoint, method, token, body) for token in (None, endpoint.token)] == ["UNAUTHENTICATED", "OK"]


def test_each_right_is_enough_for_its_job(admin, staff, profiles):
    with Client.from_profile(profiles["enroll"]) as desk, Client.from_profile(profiles["query"]) as door:
        assert desk.collection("staff").enroll_many(Embeddings(FACES[8:10], ["ann", "eve"])) == {"eve": 1}
        desk.collection("staff").revoke("bob")
        with Client.from_profile(profiles["administer"]) as operator:
            operator.collection("staff").compact()
            operator.rotate_keys()
        assert door.collection("staff").verify("ann", FACES[0])
        assert door.collection("staff").identify(FACES[9]).subjects == ["eve"]
        with pytest.raises(RefusedError, match="'query' lacks the right to administer"):
            door.collection("staff").subjects()


def test_a_limited_profile_holds_the_secrets_of_its_own_collections_alone(admin, staff, profiles):
    keys = ClientKeys.load(profiles["elsewhere"])
    assert (keys.secret, list(keys.collection_secrets)) == (None, ["visitors"])
    with Client.from_profile(profiles["elsewhere"]) as limited:
        visitors = limited.create_collection("visitors", dimension=8, threshold=0.9)
        visitors.enroll("vi", FACES[0])
        visitors.compact()
        assert (limited.collections(), admin.collection("visitors").subjects()) == (["visitors"], {"vi": 1})
        with pytest.raises(RefusedError, match="only for visitors"):
            limited.collection("staff")


def test_the_audit_log_says_who_did_what_to_which_pseudonym(own, staff, profiles):
    with Client.from_profile(profiles["query"]) as door:
        door.collection("staff").verify("ann", FACES[0])
        with pytest.raises(RefusedError):
            door.collection("staff").delete_group("lab")
    server, keyholder = (
        [json.loads(line) for line in (own.folder / role / "audit.log").read_text().splitlines()]
        for role in ("server", "keyholder")
    )
    about = {"credential": "query", "collection": "staff", "pseudonyms": [staff.pseudonym("ann")[:32]], "outcome": "OK"}
    for entry, method in ((server[-2], "VerifySubject"), (keyholder[-1], "Compare")):
        assert entry == {"time": entry["time"], "method": method, **about}
    assert (server[-1]["method"], server[-1]["outcome"]) == ("DeleteGroup", "NOT_ALLOWED")
    assert (
        staff.pseudonym("cy")[:32]
        in next(each for each in reversed(server) if each["method"] == "EnrollMany")["pseudonyms"]
    )


def test_the_commands(own, tmp_path):
    def access(*arguments):
        return run_cli("access", *arguments, "--profile", own.profile)

    issued = access("issue", "door-3", "--right", "Query, enrol", "--collection", "staff", "--out", tmp_path / "door")
    assert issued.stdout.startswith("door-3: may query, enroll in staff\n")
    assert access("revoke", "door-3").returncode == 0
    assert "door-3: revoked;" in access("list").stdout


def test_what_cannot_be_issued_or_revoked(client, deployment, tmp_path):
    for arguments, error, cause in (
        ({"name": "admin", "rights": ["query"]}, AlreadyExistsError, "exists"),
        ({"name": "x", "rights": ["root"]}, InvalidInputError, "query, enroll, administer"),
        ({"name": "x y", "rights": ["query"]}, InvalidInputError, "credential's name"),
    ):
        with pytest.raises(error, match=cause):
            client.issue_credential(folder=tmp_path / "new", all_collections=True, **arguments)
        assert not (tmp_path / "new").exists()
    with pytest.raises(InvalidInputError, match="never overwritten"):
        client.issue_credential("x", deployment.profile, rights=["query"], all_collections=True)
    with pytest.raises(InvalidInputError, match="only 'admin' may administer"):
        client.revoke_credential("admin")
    with pytest.raises(NotFoundError, match="no credential 'x'"):
        client.revoke_credential("x")


def test_an_rpc_that_states_no_rule_cannot_be_served():
    class Careless:
        def get_keys(self, request, caller):
            pass

    method = maintenance_pb2.DESCRIPTOR.services_by_name["MaintenanceService"].methods_by_name["GetKeys"]
    with pytest.raises(AttributeError, match="rule"):
        Handler(method, [Careless()], None, None, None)
